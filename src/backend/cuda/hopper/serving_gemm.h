#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// Each returns false, and does nothing, unless `b` is settled and one of our kernels beats cuBLASLt at that shape.
bool run_for_serving(const Gemm& op, const Queue& queue);
bool run_for_serving(const GemmThen<Activation>& op, const Queue& queue);

}  // namespace octavo::cuda
