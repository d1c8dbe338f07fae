#include "model/split_layers.h"

namespace octavo {
namespace {

Lora share_of_experts(Lora whole, int64_t rank, int64_t ranks) {
  Lora::Part& part = whole.parts.front();
  for (Tensor* stack : {&whole.a, &whole.a_grad, &part.b, &part.b_grad})
    *stack = stack->slice_rows(rank * stack->rows / ranks, stack->rows / ranks);
  whole.experts /= ranks;
  return whole;
}

}  // namespace

Lora split_adapter(Lora whole, const Placement& placement, const Parameter& matrix, Seat seat) {
  const int64_t sharers = placement.shape().experts;
  if (whole.experts > 0) return share_of_experts(std::move(whole), seat.data % sharers, sharers);
  const Parameter own = placement.split(matrix, seat.tensor);
  whole.a = whole.a.slice_cols(own.first_col, own.cols);
  whole.a_grad = whole.a_grad.slice_cols(own.first_col, own.cols);
  for (const Lora::Part& part : std::exchange(whole.parts, {})) {
    int64_t start = 0;
    bool has_piece = false;
    for (const auto& [first, count] : placement.outputs_of(matrix, seat.tensor)) {
      const int64_t from = std::max(first, part.first);
      const int64_t rows = std::min(first + count, part.first + part.b.rows) - from;
      if (rows > 0) {
        whole.parts.push_back({start + from - first, part.b.slice_rows(from - part.first, rows),
                               part.b_grad.slice_rows(from - part.first, rows), std::exchange(has_piece, true)});
      }
      start += count;
    }
  }
  return whole;
}

std::vector<StoredWeight> split_parts(std::span<const StoredWeight> parts, int64_t ranks) {
  std::vector<StoredWeight> own(parts.begin(), parts.end());
  for (StoredWeight& part : own) {
    part.first /= ranks;
    part.count /= ranks;
  }
  return own;
}

SplitBias::SplitBias(Arena& arena, const Tensor& whole, const Tensor& whole_grad,
                     std::vector<std::pair<int64_t, int64_t>> ranges)
    : whole_(whole), whole_grad_(whole_grad), ranges_(std::move(ranges)) {
  int64_t size = 0;
  for (const auto& [first, count] : ranges_) size += count;
  values_ = arena.vector(whole.dtype, size);
  if (whole_grad) grad_ = arena.vector(whole_grad.dtype, size);
}

void SplitBias::refresh(const Context& context) const {
  int64_t start = 0;
  for (const auto& [first, count] : ranges_) {
    context.run(Cast{whole_.slice_cols(first, count), {values_.slice_cols(start, count)}});
    start += count;
  }
}

void SplitBias::hand_in_grad(const Context& context) const {
  if (!grad_) return;
  int64_t start = 0;
  for (const auto& [first, count] : ranges_) {
    context.run(Cast{grad_.slice_cols(start, count), {whole_grad_.slice_cols(first, count)}});
    start += count;
  }
  context.run(Fill{grad_});
}

}  // namespace octavo
