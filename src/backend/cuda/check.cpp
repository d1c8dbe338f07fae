#include "backend/cuda/check.h"

#include "core/error.h"

namespace octavo::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  if (status == cudaErrorMemoryAllocation) {
    fail("the GPU ran out of memory when asked to {}; stop other programs on it, or lower --batch", action);
  }
  fail("CUDA failed to {}: {}", action, cudaGetErrorString(status));
}

}  // namespace octavo::cuda
