#include <algorithm>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"
#include "ops/block_scales.h"
#include "ops/router.h"

namespace octavo::cpu {
namespace {

/// What one expert's product reads of an operand. FP8 is widened, with its scales applied.
Tensor window_of(const ScaledTensor& operand, bool transposed, int64_t expert, std::pair<int64_t, int64_t> rows,
                 std::pair<int64_t, int64_t> cols, Arena& scratch) {
  if (transposed) std::swap(rows, cols);
  const Tensor window = operand.values.slice_rows(rows.first, rows.second).slice_cols(cols.first, cols.second);
  if (!is_fp8(window.dtype)) return window;
  const Tensor wide = scratch.matrix(DType::f32, window.rows, window.cols);
  if (scratch.dry()) return wide;
  for_each_row(window.rows, 0, [&](int64_t row, Row /*spare*/) {
    const Row values(static_cast<float*>(wide.at(row)), window.cols);
    load_row(window, row, values);
    for (int64_t col = 0, end = 0; col < window.cols;) {
      const float scale = scale_of_value(operand, rows.first + row, cols.first + col, expert);
      end = std::min(round_up(cols.first + col + 1, kBlockSize) - cols.first, window.cols);
      for (; col < end; ++col) values[col] *= scale;
    }
  });
  return wide;
}

void multiply_part(const GroupedGemm& op, int64_t expert, const GroupedGemm::Part& part, Arena& scratch) {
  const Arena::Scope scope(scratch);
  const Gemm& whole = op.whole;
  Gemm own = whole;
  own.out = whole.out.slice_rows(part.out_row, part.rows);
  own.addend = whole.addend.slice_rows(part.out_row, part.rows);
  if (part.rows == 0) return;
  if (part.depth == 0) return own.addend ? execute(Cast{own.addend, {own.out}}) : execute(Fill{own.out});
  own.a = {window_of(whole.a, whole.a_transposed, expert, {part.a_row, part.rows}, {part.a_col, part.depth}, scratch)};
  own.b = {
      window_of(whole.b, whole.b_transposed, expert, {part.b_row, own.out.cols}, {part.b_col, part.depth}, scratch)};
  execute(own, scratch);
}

}  // namespace

void execute(const RouteTokens& op) {
  for_each_row(op.logits.rows, 0, [&](int64_t token, Row /*spare*/) { route_token(op, token); });
}

void execute(const SortByExpert& op) {
  const Routing& routing = op.routing;
  const std::span experts(routing.experts.as<int32_t>(), routing.experts.cols);
  const std::span counts(routing.counts.as<int32_t>(), routing.counts.cols);
  std::ranges::fill(counts, 0);
  for (const int32_t expert : experts) {
    if (expert >= 0) ++counts[expert];
  }
  auto* offsets = routing.offsets.as<int32_t>();
  offsets[0] = 0;
  for (size_t expert = 0; expert < counts.size(); ++expert)
    offsets[expert + 1] = offsets[expert] + static_cast<int32_t>(round_up(counts[expert], routing.unit));
  std::fill_n(routing.choices.as<int32_t>(), routing.choices.cols, -1);
  std::vector<int32_t> next(offsets, offsets + counts.size());
  for (int32_t choice = 0; choice < std::ssize(experts); ++choice) {
    const int32_t slot = experts[choice] < 0 ? -1 : next[experts[choice]]++;
    routing.slots.as<int32_t>()[choice] = slot;
    if (slot >= 0) routing.choices.as<int32_t>()[slot] = choice;
  }
}

void execute(const Dispatch& op) {
  const Routing& routing = op.routing;
  produce(op.out, {routing.choices.cols, op.x.cols, op.live_rows}, [&](int64_t slot, Row values, Row /*spare*/) {
    const int32_t choice = routing.choices.as<int32_t>()[slot];
    if (choice < 0) return std::fill(values.begin(), values.end(), 0.0F);
    load_row(op.x, choice / routing.rule.top_k, values);
    const float weight = op.weighted ? routing.weights.as<float>()[choice] : 1.0F;
    for (float& value : values) value *= weight;
  });
}

void execute(const Combine& op) {
  const Routing& routing = op.routing;
  produce({op.out}, {op.out.rows, op.out.cols}, [&](int64_t token, Row total, Row spare) {
    const Row values = spare.first(total.size());
    op.addend ? load_row(op.addend, token, total) : std::fill(total.begin(), total.end(), 0.0F);
    for (int64_t choice = token * routing.rule.top_k; choice < (token + 1) * routing.rule.top_k; ++choice) {
      const int32_t slot = routing.slots.as<int32_t>()[choice];
      if (slot < 0) continue;
      load_row(op.x, slot, values);
      const float weight = op.weighted ? routing.weights.as<float>()[choice] : 1.0F;
      for (size_t col = 0; col < total.size(); ++col) total[col] += weight * values[col];
    }
  });
}

void execute(const GroupedGemm& op, Arena& scratch) {
  const Routing& routing = op.routing;
  // A token chooses an expert once at most.
  if (scratch.dry()) return multiply_part(op, 0, op.part(0, 0, round_up(routing.tokens(), routing.unit)), scratch);
  const auto* offsets = routing.offsets.as<int32_t>();
  for (int64_t expert = 0; expert < routing.rule.experts; ++expert)
    multiply_part(op, expert, op.part(expert, offsets[expert], offsets[expert + 1] - offsets[expert]), scratch);
}

void execute(const ChoiceGrads& op) {
  const int64_t cols = op.grad.cols;
  const float scale = op.x_scale != nullptr ? op.x_scale->inverse : 1;
  for_each_row(op.out.cols, 3 * cols, [&](int64_t choice, Row spare) {
    float& total = op.out.as<float>()[choice] = 0;
    const int32_t slot = op.routing.slots.as<int32_t>()[choice];
    if (slot < 0) return;
    load_row(op.x, slot, spare.first(2 * cols));
    load_row(op.grad, slot, spare.subspan(2 * cols));
    for (int64_t col = 0; col < cols; ++col)
      total += activate(op.kind, spare[col] * scale).value * (spare[cols + col] * scale) * spare[2 * cols + col];
  });
}

void execute(const TileSlots& op) {
  for (int64_t index = 0; index < op.of_tokens.count * kAdapterTileRows * op.routing.rule.top_k; ++index)
    tile_choice(op, index);
}

void execute(const RouteBackward& op) {
  produce({op.out}, {op.out.rows, op.out.cols}, [&](int64_t token, Row values, Row /*spare*/) {
    route_token_backward(op, token, [&](int64_t expert, float grad) { values[expert] = grad; });
  });
  for (int64_t expert = 0; op.loads && expert < op.loads.cols; ++expert)
    op.loads.as<float>()[expert] += static_cast<float>(op.routing.counts.as<int32_t>()[expert]);
}

void execute(const BalanceBias& op) {
  for (int64_t expert = 0; expert < op.bias.cols; ++expert) balance_expert(op, expert);
}

void execute(const CastExperts& op) {
  const Layouts& out = op.out;
  const int64_t rows = op.x.rows / out.block_scales.cols;
  parallel_for(out.block_scales.cols, [&](int64_t expert) {
    const std::vector<float> values = load_all(op.x.slice_rows(expert * rows, rows));
    const BlockScale scale = row_scale(absolute_max(values));
    out.block_scales.as<float>()[expert] = scale.inverse;
    for (int64_t row = 0; row < rows; ++row) {
      auto* codes = static_cast<uint8_t*>(out.fp8.at(expert * rows + row));
      store_floats(std::span(values).subspan(row * op.x.cols, op.x.cols), DType::e4m3, codes, scale.multiplier);
      for (int64_t col = 0; out.fp8_transposed && col < op.x.cols; ++col)
        *static_cast<uint8_t*>(out.fp8_transposed.at(col, expert * rows + row)) = codes[col];
    }
  });
}

}  // namespace octavo::cpu
