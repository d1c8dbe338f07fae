#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

// RoPE's gradient, with that of any norms of the heads, in one pass at the speed of memory. These take BF16 heads of
// 64, 128 or 256 that turn whole. For any others they return false, and do nothing.
bool try_to_turn_back(const RopeBackward& op, const Queue& queue);
bool try_to_turn_back(const NormedRopeBackward& op, const Queue& queue);

}  // namespace octavo::cuda
