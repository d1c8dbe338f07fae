#pragma once

#include "backend/cuda/access.cuh"
#include "backend/cuda/producers/targets.h"

namespace octavo::cuda {

/// The gradient of a norm's gain, to which each of a kernel's blocks has a term. They add theirs as they come, which
/// spares a launch, unless the order must be fixed.
struct GainSums {
  Tensor totals;  ///< optional
  Tensor terms;   ///< FP32 [blocks, cols], for a fixed order

  static GainSums of(const Tensor& totals, int64_t blocks, const Queue& queue) {
    return {totals,
            totals && queue.gpu.deterministic ? queue.scratch.matrix(DType::f32, blocks, totals.cols) : Tensor{}};
  }

  __device__ void add(int block, int col, float term) const {
    if (terms.data != nullptr) {
      *address<float>(terms, block, col) = term;
    } else if (totals.data != nullptr) {
      atomicAdd(&element<float>(totals, col), term);
    }
  }

  /// After the kernel.
  void finish(const Queue& queue) const {
    const Target target{.column_sums = totals, .tile_sums = terms};
    if (terms) finish_targets({&target, 1}, queue);
  }
};

}  // namespace octavo::cuda
