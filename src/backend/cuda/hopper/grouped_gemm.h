#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// Each returns false, and does nothing, where it does not suit. The first is the faster, and takes only what training
/// runs by default.
bool try_fused_grouped_gemm(const GroupedGemm& op, const Queue& queue);
bool try_swapped_grouped_gemm(const GroupedGemm& op, const Queue& queue);

}  // namespace octavo::cuda
