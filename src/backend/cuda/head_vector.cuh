#pragma once

// For the plain kernels of attention.

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

constexpr int kPerLane = kLargestHeadSize / kWarp;

/// One head of one token, spread over a warp.
struct HeadVector {
  float values[kPerLane] = {};

  __device__ static HeadVector load(const Tensor& tensor, int64_t row, int64_t head, int64_t size) {
    HeadVector vector;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarp + lane() < size) vector.values[i] = load_one(tensor, row, head * size + i * kWarp + lane());
    }
    return vector;
  }

  __device__ void store(const Tensor& tensor, int64_t row, int64_t head, int64_t size) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarp + lane() < size) store_one(tensor, row, head * size + i * kWarp + lane(), values[i]);
    }
  }

  __device__ float dot(const HeadVector& other) const {
    float total = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) total += values[i] * other.values[i];
    return warp_sum(total);
  }

  __device__ void scale(float factor) {
#pragma unroll
    for (float& value : values) value *= factor;
  }

  __device__ void add(const HeadVector& other, float factor) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) values[i] += factor * other.values[i];
  }
};

/// Mixes values by the softmax of their scores, one at a time.
struct RunningSoftmax {
  HeadVector sum;
  float highest = -INFINITY;
  float total = 0;

  __device__ void add(float score, const HeadVector& value) {
    const float before = highest;
    highest = fmaxf(highest, score);
    const float shrink = expf(before - highest);
    const float weight = expf(score - highest);
    total = total * shrink + weight;
    sum.scale(shrink);
    sum.add(value, weight);
  }

  /// Zero if there were none.
  __device__ HeadVector result() const {
    HeadVector mean = sum;
    mean.scale(total == 0 ? 0.0F : 1.0F / total);
    return mean;
  }
};

}  // namespace octavo::cuda
