#pragma once

// Inference's GEMM: FP32 rows times BF16 or FP32 weights, which are read once and where they lie. Each result is summed
// in an order that depends on nothing but the depth and the instruction set.

#include <span>
#include <string_view>

#include "core/tensor.h"

namespace octavo::cpu {

/// The kernels for one instruction set.
struct VectorGemm {
  std::string_view name;
  /// Puts a row of `a` in the order in which `multiply` reads weights of this type. `to` has `packed_size` values.
  void (*pack)(std::span<const float> row, DType weights, float* to);
  /// out[m, n] = factor × packed[m, k] · weights[n, k]ᵀ, on the calling thread.
  void (*multiply)(const Tensor& packed, const Tensor& weights, float factor, const Tensor& out);

  /// Whole steps of the widest kernel.
  static int64_t packed_size(int64_t depth) { return round_up(depth, 32); }
};

/// Those that this processor runs, fastest first. There may be none.
std::span<const VectorGemm> vector_gemms();

}  // namespace octavo::cpu
