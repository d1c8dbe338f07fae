#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/dtype.h"
#include "core/portable.h"

namespace octavo {

/// FP8 GEMMs need sizes that are multiples of this. An Arena rounds rows and strides up to it.
constexpr int64_t kPadding = 16;

constexpr int64_t padded(int64_t size) { return round_up(size, kPadding); }

/// A view of a row-major matrix on some device. It owns nothing. A vector is one row.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  ///< elements from one row to the next

  static Tensor dense(void* data, DType dtype, int64_t rows, int64_t cols) { return {data, dtype, rows, cols, cols}; }

  /// False for an optional argument that was left out.
  explicit operator bool() const { return data != nullptr; }

  int64_t size() const { return rows * cols; }
  int64_t row_bytes() const { return cols * size_of(dtype); }
  int64_t stride_bytes() const { return stride * size_of(dtype); }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  void* at(int64_t row, int64_t col = 0) const { return as<std::byte>() + (row * stride + col) * size_of(dtype); }

  /// A slice of an absent tensor is absent.
  Tensor slice_rows(int64_t first, int64_t count) const;
  Tensor slice_cols(int64_t first, int64_t count) const;

  /// "bf16 [4, 96]"
  std::string describe() const;
};

constexpr int64_t kBlockSize = 128;

/// Which values of an FP8 matrix share a scale.
enum class Blocks : uint8_t {
  none,            ///< all of them
  strips,          ///< each 1 × 128; the scales are [blocks in a row, rows]
  squares,         ///< each 128 × 128; the scales are [blocks down, blocks across]
  spread_squares,  ///< squares with their scales laid out as for strips, so that a square may start at any row
  rows,            ///< each row; the scales are [1, rows]
  experts,         ///< each matrix of a stack, which only a grouped GEMM reads; the scales are [1, experts]
};

/// A GEMM operand: the real values are `values` × `scales`.
struct ScaledTensor {
  Tensor values;
  Tensor scales;  ///< FP32, on the device: [1, 1] without blocks, and absent for BF16 and FP32 values
  Blocks blocks = Blocks::none;
};

}  // namespace octavo
