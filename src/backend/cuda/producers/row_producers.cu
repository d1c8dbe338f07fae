#include "backend/cuda/producers/row_producer.cuh"
#include "backend/cuda/producers/row_producers.h"

namespace octavo::cuda {
namespace {

struct CastRow {
  Tensor x;

  template <class Row>
  __device__ void make(Row& row) const {
    follow_earlier_kernel();
    Fast::Raw raw[Row::kCount];
    row.load(x, raw, row.index);
    row.for_each([&](int n, int /*col*/) { row.packs[n] = Fast::unpack(raw[n]); });
  }
};

struct GatherRow {
  Gather op;

  template <class Row>
  __device__ void make(Row& row) const {
    follow_earlier_kernel();
    add(row, op.table, op.ids);
    if (op.second_table.data != nullptr) add(row, op.second_table, op.second_ids);
  }

  template <class Row>
  __device__ void add(Row& row, const Tensor& table, const Tensor& ids) const {
    const int32_t id = element<int32_t>(ids, row.index);
    if (id < 0) return;
    Fast::Raw raw[Row::kCount];
    row.load(table, raw, id);
    row.for_each([&](int n, int /*col*/) {
      const Pack x = Fast::unpack(raw[n]);
      for (int i = 0; i < kPack; ++i) row.packs[n][i] += op.factor * x[i];
    });
  }
};

struct NormRow {
  Norm op;

  template <class Row>
  __device__ void make(Row& row) const {
    const NormWeights& weights = op.weights;
    // Only into L2: the earlier kernel may be the one that writes them.
    if (row.index == 0) row.for_each([&](int /*n*/, int col) { prefetch(address<uint16_t>(weights.gain, 0, col)); });
    CastRow{op.x}.make(row);
    Fast::Raw gains[Row::kCount];
    row.load(weights.gain, gains, 0);
    const auto sum = [](float a, float b) { return a + b; };
    const float mean =
        weights.kind == NormKind::layer ? row.template reduce<1>([](float x) { return x; }, sum) / row.cols : 0.0F;
    const float squares = row.template reduce<2>([&](float x) { return (x - mean) * (x - mean); }, sum);
    const float inverse = 1.0F / sqrtf(squares / row.cols + weights.epsilon);
    if (threadIdx.x == 0) element<float2>(op.statistics, row.index) = {mean, inverse};
    row.for_each([&](int n, int col) {
      const Pack gain = Fast::unpack(gains[n]);
      const Pack bias = Fast::unpack(weights.bias.data != nullptr ? Fast::load(weights.bias, 0, col) : Fast::Raw{});
      for (int i = 0; i < kPack; ++i)
        row.packs[n][i] = fmaf((row.packs[n][i] - mean) * inverse, gain[i] + weights.gain_offset, bias[i]);
      if (op.addend.data != nullptr) row.packs[n] += Fast::unpack(Fast::load(op.addend, row.index, col));
    });
  }
};

struct GatedRow {
  ActivationKind kind;
  Tensor gate;
  Tensor value;

  template <class Row>
  __device__ void make(Row& row) const {
    follow_earlier_kernel();
    Fast::Raw gates[Row::kCount];
    Fast::Raw values[Row::kCount];
    row.load(gate, gates, row.index);
    row.load(value, values, row.index);
    row.for_each([&](int n, int /*col*/) {
      const Pack x = Fast::unpack(gates[n]);
      row.packs[n] = Fast::unpack(values[n]);
      for (int i = 0; i < kPack; ++i) row.packs[n][i] *= activate(kind, x[i]).value;
    });
  }
};

struct GeluRow {
  Tensor x;

  template <class Row>
  __device__ void make(Row& row) const {
    CastRow{x}.make(row);
    row.for_each([&](int n, int /*col*/) {
      for (float& value : row.packs[n].values) value = gelu(value).value;
    });
  }
};

struct DispatchRow {
  Dispatch op;

  template <class Row>
  __device__ void make(Row& row) const {
    follow_earlier_kernel();
    const int32_t choice = element<int32_t>(op.routing.choices, row.index);
    if (choice < 0) return;
    Fast::Raw raw[Row::kCount];
    row.load(op.x, raw, choice / static_cast<int32_t>(op.routing.rule.top_k));
    row.for_each([&](int n, int /*col*/) { row.packs[n] = Fast::unpack(raw[n]); });
  }
};

/// Leaves the rows of padding as zeros.
template <class Formula>
struct LiveRow {
  Formula formula;
  const int32_t* live_rows;

  template <class Row>
  __device__ void make(Row& row) const {
    follow_earlier_kernel();
    if (row.index < *live_rows) formula.make(row);
  }
};

/// For any row: reads it twice.
__global__ void cast_any_row(const Tensor exact, const Target target) {
  const int64_t row = blockIdx.x;
  const int64_t cols = row < exact.rows ? exact.cols : 0;
  float amax = 0;
  for (int64_t col = threadIdx.x; col < cols; col += kThreads)
    amax = sticky_max(amax, fabsf(load_one(exact, row, col)));
  const BlockScale scale = row_scale(block_reduce(amax, sticky_max));
  for (int64_t col = threadIdx.x * kPack; col < target.fp8.cols; col += kThreads * kPack) {
    const Pack values = col < cols ? General::load(exact, row, col) : Pack{};
    if (row < target.plain.rows) General::store(target.plain, row, col, values);
    store_codes<General>(target.fp8, row, col, encode<__NV_E4M3>(values, scale.multiplier));
  }
  if (threadIdx.x == 0 && row < target.block_scales.cols) element<float>(target.block_scales, row) = scale.inverse;
}

template <class Formula>
bool try_rows(const Queue& queue, bool fast, const Formula& formula, const Layouts& out, const Extent& extent) {
  if (!fast || !suits_row_producer(out, extent)) return false;
  produce_rows(queue, formula, out, extent);
  return true;
}

}  // namespace

bool run_by_rows(const Cast& op, const Queue& queue) {
  return try_rows(queue, Fast::suits({op.x}), CastRow{op.x}, op.out, {op.x.rows, op.x.cols, op.live_rows});
}

bool run_by_rows(const Gather& op, const Queue& queue) {
  return try_rows(queue, Fast::suits({op.table, op.second_table}), GatherRow{op}, op.out,
                  {op.ids.cols, op.table.cols, op.live_rows});
}

bool run_by_rows(const Norm& op, const Queue& queue) {
  return try_rows(queue, Fast::suits({op.x, op.weights.gain, op.weights.bias, op.addend}), NormRow{op}, op.out,
                  {op.x.rows, op.x.cols, op.live_rows});
}

bool run_by_rows(const Activation& op, const Queue& queue) {
  const Extent extent{op.x.rows, op.x.cols / inputs_of(op.kind), op.live_rows};
  const bool fast = Fast::suits({op.x});
  if (op.kind == ActivationKind::gelu) return try_rows(queue, fast, GeluRow{op.x}, op.out, extent);
  const GatedRow gated{op.kind, op.x.slice_cols(0, extent.cols), op.x.slice_cols(extent.cols, extent.cols)};
  if (op.live_rows == nullptr || !op.out.fp8) return try_rows(queue, fast, gated, op.out, extent);
  return try_rows(queue, fast, LiveRow<GatedRow>{gated, op.live_rows}, op.out, {extent.rows, extent.cols});
}

/// The slots past the live ones are empty, and so need no more care.
bool run_by_rows(const Dispatch& op, const Queue& queue) {
  return try_rows(queue, Fast::suits({op.x}) && !op.weighted, DispatchRow{op}, op.out,
                  {op.routing.choices.cols, op.x.cols});
}

void cast_to_rows(const Tensor& exact, const Target& target, const Queue& queue) {
  launch(queue, cast_any_row, static_cast<unsigned>(target.fp8.rows), exact, target);
}

}  // namespace octavo::cuda
