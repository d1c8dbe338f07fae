#pragma once

// Attention over documents as one band along the diagonal, so that its cost follows their lengths and not their
// number. It is the quickest way for short ones, and sums in a fixed order.

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// It takes aligned BF16, with heads of whole packs.
bool suits_band_attention(const CausalAttention& op, const Queue& queue);

void run_band_attention(const CausalAttention& op, const Queue& queue);
void run_band_attention(const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
