#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// Says once why a run takes a plain kernel, unless it is in FP32 or has asked for them.
void note_plain_attention(const Tensor& q, const std::string& why, const Queue& queue);

/// Slow and deterministic, for any type, head size and GPU.
void run_plain_attention(const CausalAttention& op, const Queue& queue);
void run_plain_attention(const CausalAttentionBackward& op, const Queue& queue);

}  // namespace octavo::cuda
