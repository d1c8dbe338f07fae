#pragma once

// Attention that cuDNN takes slowly or not at all: with heads of 256, with a soft cap, or packed and in a fixed
// order. The log sums are by row, as the band kernels have them.

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// It takes aligned BF16, with heads of 64, 128 or 256.
bool suits_tiled_attention(const CausalAttention& op, const Queue& queue);

void run_tiled_attention(const CausalAttention& op, const Queue& queue);
void run_tiled_attention(const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
