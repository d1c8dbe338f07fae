#include "model/hf/low_rank.h"

#include <algorithm>
#include <array>

#include "core/convert.h"
#include "core/portable.h"

namespace octavo {
namespace {

/// The sums of this many columns stay in registers.
constexpr int64_t kTile = 32;

/// A or B in FP32, indexed by a place along the weight's side and a place along the rank.
struct Factor {
  std::vector<float> values;
  int64_t side;
  int64_t side_stride;
  int64_t rank_stride;

  float at(int64_t index, int64_t k) const { return values[index * side_stride + k * rank_stride]; }
};

/// As [tiles, rank, kTile] and padded with zeros, so that a row's sums read it from end to end.
std::vector<float> pack(const Factor& factor, int64_t rank) {
  std::vector<float> packed(round_up(factor.side, kTile) * rank);
  for (int64_t col = 0; col < factor.side; ++col) {
    for (int64_t k = 0; k < rank; ++k) packed[(col / kTile * rank + k) * kTile + col % kTile] = factor.at(col, k);
  }
  return packed;
}

/// Adds whole rows of scale × left · rightᵀ, from `first_row` on.
void add_product(const Factor& left, const Factor& right, int64_t rank, float scale, int64_t first_row,
                 std::span<float> values) {
  const std::vector<float> packed = pack(right, rank);
  const int64_t cols = right.side;
  const int64_t rows = std::ssize(values) / cols;
#pragma omp parallel for
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < cols; first += kTile) {
      std::array<float, kTile> sums{};
      for (int64_t k = 0; k < rank; ++k) {
        const float weight = left.at(first_row + row, k);
        const float* tile = &packed[first * rank + k * kTile];
#pragma omp simd
        for (int64_t i = 0; i < kTile; ++i) sums[i] += weight * tile[i];
      }
      float* out = &values[row * cols + first];
      for (int64_t i = 0; i < std::min(kTile, cols - first); ++i) out[i] += scale * sums[i];
    }
  }
}

}  // namespace

std::vector<float> LowRankChange::a_values(int64_t output) const {
  std::vector<float> values(rank() * a.shape[1]);
  const DType dtype = a.dtype.value();
  load_floats(&a.bytes[(first + output) / b.shape[0] * values.size() * size_of(dtype)], dtype, values);
  return values;
}

std::vector<float> LowRankChange::b_values(int64_t output, int64_t count) const {
  std::vector<float> values(count * rank());
  const DType dtype = b.dtype.value();
  const int64_t start = (first + output) % b.shape[0] * b.shape[1] + (first + output) / b.shape[0];
  for (int64_t index = 0; index < std::ssize(values); ++index)
    load_floats(&b.bytes[(start + index * experts) * size_of(dtype)], dtype, std::span(values).subspan(index, 1));
  return values;
}

void LowRankChange::add_to(int64_t first_row, std::span<float> values) const {
  const int64_t inputs = a.shape[1];
  const int64_t outputs = b.shape[0];
  const auto of_inputs = [&](int64_t output) { return Factor{a_values(output), inputs, 1, inputs}; };
  const auto of_outputs = [&](int64_t output, int64_t count) {
    return Factor{b_values(output, count), count, rank(), 1};
  };
  if (transposed) return add_product(of_inputs(0), of_outputs(0, outputs), rank(), scale, first_row, values);
  for (int64_t row = first_row; !values.empty();) {
    const int64_t count = std::min(std::ssize(values) / inputs, outputs - (first + row) % outputs);
    add_product(of_outputs(row, count), of_inputs(row), rank(), scale, 0, values.first(count * inputs));
    values = values.subspan(count * inputs);
    row += count;
  }
}

}  // namespace octavo
