#pragma once

// Some neighbouring lanes of a warp share the packs of one head of one row.

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

constexpr int kHeadLanes = 16;
constexpr int kHeadsInBlock = kThreads / kHeadLanes;

__device__ inline Tensor columns_of(const Tensor& tensor, int64_t first, int64_t count) {
  const int64_t bytes = tensor.dtype == DType::f32 ? 4 : 2;
  return {static_cast<char*>(tensor.data) + first * bytes, tensor.dtype, tensor.rows, count, tensor.stride};
}

/// Over a head's lanes. The whole warp must call it.
__device__ inline float head_sum(float value) {
#pragma unroll
  for (int distance = kHeadLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

}  // namespace octavo::cuda
