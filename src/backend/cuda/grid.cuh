#pragma once

#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

/// A grid of `x` by `y` blocks. CUDA allows only 65,535 along y, so more are folded into z. That may add blocks past
/// the last, which the kernel must leave idle.
inline dim3 folded_grid(unsigned x, unsigned y) {
  const unsigned folds = std::max(blocks_for(y, UINT16_MAX), 1U);
  return {x, blocks_for(y, folds), folds};
}

/// Stands for blockIdx.y in such a grid.
__device__ inline unsigned block_y() { return blockIdx.z * gridDim.y + blockIdx.y; }

}  // namespace octavo::cuda
