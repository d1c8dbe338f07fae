#include "backend/cpu/blocks.h"

#include <algorithm>

#include "backend/cpu/rows.h"
#include "ops/block_scales.h"

namespace octavo::cpu {
namespace {

/// Null for a row of padding that has no place for one.
float* scale_at(const ScaledTensor& matrix, int64_t row, int64_t col) {
  const Tensor& scales = matrix.scales;
  if (matrix.blocks == Blocks::squares) return static_cast<float*>(scales.at(row / kBlockSize, col / kBlockSize));
  return row < scales.cols ? static_cast<float*>(scales.at(col / kBlockSize, row)) : nullptr;
}

void cast_square(const Strided& from, const ScaledTensor& to, int64_t top, int64_t left) {
  const int64_t rows = std::min(kBlockSize, to.values.rows - top);
  const int64_t cols = std::min(kBlockSize, to.values.cols - left);
  std::vector<float> square(padded(rows) * padded(cols));
  for (int64_t row = 0; row < rows; ++row) {
    const float* source = from.data + (top + row) * from.row_step + left * from.col_step;
    for (int64_t col = 0; col < cols; ++col) square[row * padded(cols) + col] = source[col * from.col_step];
  }
  const float square_amax = to.blocks == Blocks::strips ? 0 : absolute_max(square);
  for (int64_t row = 0; row < padded(rows); ++row) {
    const Row strip = Row(square).subspan(row * padded(cols), padded(cols));
    const BlockScale scale = block_scale(to.blocks == Blocks::strips ? absolute_max(strip) : square_amax);
    store_floats(strip, to.values.dtype, to.values.at(top + row, left), scale.multiplier);
    if (float* place = scale_at(to, top + row, left)) *place = scale.inverse;
  }
}

void cast_rows(const Strided& from, const ScaledTensor& to) {
  for_each_row(padded(to.values.rows), padded(to.values.cols), [&](int64_t row, Row values) {
    std::ranges::fill(values, 0.0F);
    if (row < to.values.rows) std::copy_n(from.data + row * from.row_step, to.values.cols, values.begin());
    const BlockScale scale = row_scale(absolute_max(values));
    store_floats(values, to.values.dtype, to.values.at(row), scale.multiplier);
    if (float* place = scale_at(to, row, 0)) *place = scale.inverse;
  });
}

}  // namespace

void cast_blocks(const Strided& from, const ScaledTensor& to) {
  if (to.blocks == Blocks::rows) return cast_rows(from, to);
  const int64_t across = ceil_div(to.values.cols, kBlockSize);
  parallel_for(ceil_div(to.values.rows, kBlockSize) * across,
               [&](int64_t index) { cast_square(from, to, index / across * kBlockSize, index % across * kBlockSize); });
}

void apply_block_scales(const ScaledTensor& matrix, int64_t row, std::span<float> values) {
  for (int64_t left = 0; left < std::ssize(values); left += kBlockSize) {
    const float scale = *scale_at(matrix, row, matrix.blocks == Blocks::rows ? 0 : left);
    for (float& value : values.subspan(left, std::min(kBlockSize, std::ssize(values) - left))) value *= scale;
  }
}

}  // namespace octavo::cpu
