#pragma once

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// The rest of the op, given for each row the means of grad × gain, and of that times the normalized input.
void project_out(const NormBackward& op, const float2* projections, const Queue& queue);

}  // namespace octavo::cuda
