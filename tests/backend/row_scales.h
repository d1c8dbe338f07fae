#pragma once

#include "backend/bench.h"
#include "ops/block_scales.h"

namespace octavo::testing {

inline Layouts empty_rows(Bench& bench, int64_t rows, int64_t cols) {
  return {.fp8 = bench.empty(DType::e4m3, rows, cols),
          .blocks = Blocks::rows,
          .block_scales = bench.empty(DType::f32, 1, padded(rows))};
}

/// With any kind of blocks, and no transposed layout.
inline Layouts empty_rowwise(Bench& bench, Blocks blocks, int64_t rows, int64_t cols) {
  const Tensor shape = block_scales_at(nullptr, blocks, rows, cols);
  return {
      .fp8 = bench.empty(DType::e4m3, rows, cols),
      .blocks = blocks,
      .block_scales = block_scales_at(bench.empty(DType::f32, 1, shape.rows * shape.stride).data, blocks, rows, cols)};
}

inline Floats real_values(Bench& bench, const Layouts& matrix) {
  Floats values = bench.read(matrix.fp8);
  const Floats scales = bench.read(matrix.block_scales);
  const int64_t across = matrix.block_scales.cols;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t row = i / matrix.fp8.cols;
    const int64_t strip = matrix.blocks == Blocks::rows ? 0 : i % matrix.fp8.cols / kBlockSize;
    values[i] *= scales[matrix.blocks == Blocks::squares ? row / kBlockSize * across + strip : strip * across + row];
  }
  return values;
}

/// Rows of very different sizes.
inline Tensor uneven(Bench& bench, DType dtype, int64_t rows, int64_t cols, int spread) {
  Floats values(rows * cols);
  for (int64_t i = 0; i < rows * cols; ++i)
    values[i] = std::ldexp(random_normal(rows + cols, i), static_cast<int>(i / cols % 5 - 2) * spread);
  return bench.of(dtype, rows, values);
}

}  // namespace octavo::testing
