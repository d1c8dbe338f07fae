#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// Slow and deterministic, for any type, head size and GPU.
void run_plain_attention(const CausalAttention& op, const Queue& queue);
void run_plain_attention(const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
