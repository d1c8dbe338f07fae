#include "model/hf/low_rank.h"

#include <algorithm>
#include <array>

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

}  // namespace

void LowRankChange::add_to(int64_t first_row, std::span<float> values) const {
  const int64_t rank = a.shape[0];
  const Factor inputs{a.floats(), a.shape[1], 1, a.shape[1]};
  const Factor outputs{b.floats(), b.shape[0], rank, 1};
  const Factor& left = transposed ? inputs : outputs;
  const Factor& right = transposed ? outputs : inputs;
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

}  // namespace octavo
