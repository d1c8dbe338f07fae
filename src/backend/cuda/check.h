#pragma once

#include <cuda_runtime_api.h>

namespace octavo::cuda {

/// Throws an Error that names `action` unless the call succeeded.
void check(cudaError_t status, const char* action);

}  // namespace octavo::cuda
