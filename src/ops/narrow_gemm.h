#pragma once

// The products of a wide matrix with a narrow one, as an adapter has them. They take as long as reading the wide one
// does, so that may be FP8, with one scale, while the narrow one stays plain. Each op is a batch of independent ones.

#include <vector>

#include "ops/gemm.h"

namespace octavo {

/// Each out[m, rank] = factor × wide[m, k] · weights[rank, k]ᵀ.
struct DownProjections {
  struct Product {
    ScaledTensor wide;
    Tensor weights;
    Tensor out;
  };

  std::vector<Product> products;
  float factor = 1;

  Gemm as_gemm(const Product& one) const {
    return {.a = one.wide, .b = {one.weights}, .out = one.out, .factor = factor};
  }
  void check() const;
};

/// Each sum[rank, k] += narrow[m, rank]ᵀ · wide[m, k], in a fixed order.
struct OuterProducts {
  struct Product {
    ScaledTensor wide;
    Tensor narrow;
    Tensor sum;
    bool sum_transposed = false;  ///< it is stored as [k, rank]
  };

  std::vector<Product> products;

  static Gemm as_gemm(const Product& one) {
    Gemm op{.a = {one.narrow},
            .b = one.wide,
            .a_transposed = true,
            .b_transposed = true,
            .out = one.sum,
            .addend = one.sum};
    if (one.sum_transposed) std::swap(op.a, op.b);
    return op;
  }
  void check() const;
};

/// Beside a wide matrix in FP8, the narrow ones must be BF16 of an even rank, and the columns must be whole paddings.
constexpr bool suits_fp8_products(int64_t first_col, int64_t cols, int64_t rank) {
  return first_col % kPadding == 0 && cols % kPadding == 0 && rank % 2 == 0;
}

}  // namespace octavo
