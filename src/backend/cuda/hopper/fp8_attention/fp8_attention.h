#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// The op allows it, and its documents are of one length. The log sums are of scores with centred keys.
bool suits_fp8_attention(const CausalAttention& op, const Queue& queue);

void run_fp8_attention(const CausalAttention& op, const Queue& queue);

/// The gradients must be aligned BF16.
void run_fp8_attention(const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
