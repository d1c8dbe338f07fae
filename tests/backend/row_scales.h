#pragma once

#include "backend/bench.h"

namespace octavo::testing {

inline Layouts empty_rows(Bench& bench, int64_t rows, int64_t cols) {
  return {.fp8 = bench.empty(DType::e4m3, rows, cols),
          .blocks = Blocks::rows,
          .block_scales = bench.empty(DType::f32, 1, padded(rows))};
}

inline Floats real_values(Bench& bench, const Layouts& matrix) {
  Floats values = bench.read(matrix.fp8);
  const Floats scales = bench.read(matrix.block_scales);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / matrix.fp8.cols];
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
