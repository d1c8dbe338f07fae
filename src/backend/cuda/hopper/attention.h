#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// What the kernels in BF16 and in FP8 all need: heads of 64 or 128, no window and no soft cap. The backward ones sum
/// the queries' gradients in no fixed order.
bool suits_hopper_tiles(const CausalAttention& op, const Queue& queue);

/// The log sums must be in cuDNN's order.
bool suits_hopper_attention(const CausalAttentionBackward& op, const Queue& queue);

void run_hopper_attention(const CausalAttention& op, const Queue& queue);
void run_hopper_attention(const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
