#pragma once

#include <array>

#include "core/tensor.h"

namespace octavo {

/// left[m, rank] · right[rank, n], of plain matrices.
struct LowRank {
  Tensor left;
  Tensor right;

  explicit operator bool() const { return static_cast<bool>(left); }
};

/// out[m, n] = factor × a[m, k] · b[n, k]ᵀ + low_rank + addend + bias, accumulated in FP32.
///
/// The operands are both FP8, both BF16 or both FP32. FP8 operands come from a producer and cannot be transposed,
/// and with them the padding columns of `out` are written too. Both have one scale, or one for each row, or else
/// blocks, which in `a` are strips. On the CPU, FP32 with `fast_accumulation` and `settled_b` takes a BF16 `b` too.
struct Gemm {
  ScaledTensor a;
  ScaledTensor b;
  bool a_transposed = false;  ///< `a` is stored as [k, m]
  bool b_transposed = false;  ///< `b` is stored as [k, n]
  Tensor out;
  Tensor addend;                   ///< optional, and may be `out` itself
  Tensor bias;                     ///< optional [1, n]
  bool fast_accumulation = false;  ///< lets Hopper keep only about 14 bits of an FP8 sum; not with strips
  float factor = 1;
  bool settled_b = false;  ///< no op has written `b` since the last copy, so it can be read while earlier ops still run
  LowRank low_rank;        ///< optional; the rest may be rounded to the type of `out` before it is added

  int64_t depth() const { return a_transposed ? a.values.rows : a.values.cols; }
  /// The same as two GEMMs, to be run in turn.
  std::array<Gemm, 2> with_low_rank_apart() const {
    Gemm rest = *this;
    rest.low_rank = {};
    return {rest, {.a = {low_rank.left}, .b = {low_rank.right}, .b_transposed = true, .out = out, .addend = out}};
  }
  void check() const;
};

}  // namespace octavo
