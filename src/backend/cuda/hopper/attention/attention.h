#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// What the kernels in BF16 and in FP8 all need: heads of 64 or 128, no window and no soft cap. The backward ones sum
/// the queries' gradients in no fixed order.
bool suits_hopper_tiles(const CausalAttention& op, const Queue& queue);

/// The log sums must be in cuDNN's order.
bool suits_hopper_attention(const CausalAttentionBackward& op, const Queue& queue);

/// Returns whether it has run the op's cast too, as it does to E4M3 with one scale.
bool run_hopper_attention(const CausalAttention& op, const Queue& queue);
/// With `pulls` from the function below, the queries' gradient must be zero already.
void run_hopper_attention(const CausalAttentionBackward& op, const Queue& queue, const Tensor& pulls = {});

/// A query's gradient is rounded once for each tile of 128 keys. Up to 32 times, that errs far less than the cast to
/// FP8.
inline bool sums_in_place(const CausalAttentionBackward& op) {
  return op.feeds_fp8 && op.forward.documents.longest <= 32 * 128;
}

/// For an op that suits the backward kernel, and the GEMM that gives its `grad`.
bool suits_gemm_with_pulls(const Gemm& gemm, const CausalAttentionBackward& op, const Queue& queue);
/// Also zeroes the queries' gradient. Gives each query's output times its gradient: FP32 [heads, rows], in scratch
/// space.
Tensor run_gemm_with_pulls(const Gemm& gemm, const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
