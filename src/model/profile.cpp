#include "model/profile.h"

#include <algorithm>
#include <map>

#include "model/memory.h"
#include "quant/quantizer.h"

namespace octavo {
namespace {

/// An op that meets no limit but this one, on operands that it places and fills in `arena`.
Op ideal_op(Backend& backend, Limit limit, Arena& arena) {
  const int64_t size = backend.info().gpu ? 8192 : 512;
  const auto random = [&](DType dtype, int64_t rows, int64_t cols) {
    const Tensor values = arena.matrix(dtype, rows, cols);
    backend.run(Fill{.out = values, .deviation = 1, .key = static_cast<uint64_t>(arena.used())}, arena);
    return values;
  };
  if (limit == Limit::memory) {
    return Cast{random(DType::bf16, 4 * size, 8192), {.plain = arena.matrix(DType::bf16, 4 * size, 8192)}};
  }
  const DType dtype = limit == Limit::fp32_products ? DType::f32 : DType::bf16;
  const auto operand = [&] {
    const Tensor values = random(dtype, size, size);
    if (limit != Limit::fp8_products) return ScaledTensor{values};
    auto* scale = static_cast<Scale*>(arena.bytes(sizeof(Scale)));
    if (!arena.dry()) backend.upload<Scale>(std::vector<Scale>{{.inverse = 1 / 64.0F, .multiplier = 64}}, scale);
    const Layouts cast = Quantizer{.scale = scale}.place(arena, size, size, {.rowwise = true});
    backend.run(Cast{values, cast}, arena);
    return cast.scaled();
  };
  return Gemm{.a = operand(), .b = operand(), .out = arena.matrix(dtype, size, size), .fast_accumulation = true};
}

double ceiling_of(Backend& backend, Limit limit) {
  Memory memory;
  Arena& arena = memory[Use::scratch];
  backend.run(ideal_op(backend, limit, arena), arena);
  memory.commit(backend);
  const Op op = ideal_op(backend, limit, arena);
  backend.rehearse([&] { backend.run(op, arena); });
  // Only the last round counts: a GPU that is limited by its power takes a while to slow down.
  const double long_enough = backend.info().gpu ? 0.4 : 0.05;
  for (int repeats = 1;; repeats *= 2) {
    const std::unique_ptr<Event> start = backend.mark();
    for (int i = 0; i < repeats; ++i) backend.run(op, arena);
    const double seconds = backend.mark()->seconds_since(*start);
    if (seconds > long_enough) return cost_of(op).amount * repeats / seconds;
  }
}

}  // namespace

void add_time_by_kind(Backend& backend, const Backend::Work& work, std::vector<KindOfWork>& kinds) {
  std::vector<std::pair<Cost, std::unique_ptr<Event>>> marks;
  marks.emplace_back(Cost{}, backend.mark());
  {
    const auto stop = [](Backend* watched) { watched->watch({}); };
    const std::unique_ptr<Backend, decltype(stop)> watching(&backend, stop);
    backend.watch([&](const Cost& cost) { marks.emplace_back(cost, backend.mark()); });
    work();
  }
  backend.synchronize();

  for (size_t i = 1; i < marks.size(); ++i) {
    const Cost& cost = marks[i].first;
    auto kind = std::ranges::find(kinds, cost.kind, [](const KindOfWork& known) { return known.cost.kind; });
    if (kind == kinds.end()) kind = kinds.insert(kind, {{cost.kind, cost.limit}});
    ++kind->ops;
    kind->cost.amount += cost.amount;
    kind->seconds += marks[i].second->seconds_since(*marks[i - 1].second);
  }
  std::ranges::sort(kinds, std::greater(), &KindOfWork::seconds);
}

void measure_ceilings(Backend& backend, std::span<KindOfWork> kinds) {
  std::map<Limit, double> ceilings;
  for (KindOfWork& kind : kinds) {
    const Limit limit = kind.cost.limit;
    if (!ceilings.contains(limit)) ceilings[limit] = ceiling_of(backend, limit);
    kind.ceiling = ceilings[limit];
  }
}

}  // namespace octavo
