#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// What the backward kernels in BF16 and in FP8 both need: heads of 64 or 128, no window and no soft cap. They sum the
/// queries' gradients in no fixed order.
bool suits_hopper_tiles(const CausalAttention& op, const Queue& queue);

/// The log sums must be in cuDNN's order.
bool suits_hopper_attention(const CausalAttentionBackward& op, const Queue& queue);

void run_hopper_attention(const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
