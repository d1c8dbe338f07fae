#pragma once

#include <cfloat>

#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

/// Of some logits: a level near their maximum, and the sum of their exponentials relative to it.
struct alignas(8) PartialSum {
  float highest = -FLT_MAX;
  float total = 0;

  __device__ void raise_to(float value) {
    const float raised = fmaxf(highest, value);
    total *= fast_exp2((highest - raised) * kLog2E);
    highest = raised;
  }

  __device__ void add(const PartialSum& other) {
    raise_to(other.highest);
    total += other.total * fast_exp2((other.highest - highest) * kLog2E);
  }

  /// Of `count` that lie `stride` apart. A whole block calls it, for one row in each lane, and each of its warps takes
  /// every eighth.
  __device__ static PartialSum of_row(const PartialSum* sums, int64_t stride, int count) {
    __shared__ float2 by_warp[kWarps][kWarp];
    PartialSum own;
#pragma unroll 8
    for (int index = threadIdx.x / kWarp; index < count; index += kWarps) own.add(sums[index * stride]);
    by_warp[threadIdx.x / kWarp][lane()] = {own.highest, own.total};
    __syncthreads();
    PartialSum all{by_warp[0][lane()].x, by_warp[0][lane()].y};
    for (int warp = 1; warp < kWarps; ++warp) all.add({by_warp[warp][lane()].x, by_warp[warp][lane()].y});
    return all;
  }
};

}  // namespace octavo::cuda
