#pragma once

#include "backend/cuda/access.cuh"
#include "ops/rope.h"

namespace octavo::cuda {

/// Whether whole packs lie within each half of a head, for the Fast access.
inline bool turns_whole_packs(const Rotation& rotation, const Tensor& x) {
  const bool table_aligned =
      reinterpret_cast<uintptr_t>(rotation.table.data) % 16 == 0 && rotation.table.stride % 4 == 0;
  return Fast::suits({x}) && rotation.table.cols % (2 * kPack) == 0 && rotation.unturned % kPack == 0 && table_aligned;
}

/// Over so many lanes, which is a power of two, and at most `kMost`. The whole warp must call it.
template <int kMost>
__device__ float sum_of_neighbours(float value, int lanes) {
#pragma unroll
  for (int distance = 1; distance < kMost; distance *= 2) {
    const float other = __shfl_xor_sync(0xffffffffU, value, distance);
    value += distance < lanes ? other : 0.0F;
  }
  return value;
}

/// Those of one pack of pairs.
struct Angles {
  Pack cosines;
  Pack sines;

  __device__ static Angles load(const float* cosines, int64_t half_head) {
    return {load_floats(cosines), load_floats(cosines + half_head)};
  }

  __device__ void turn(Pack& low, Pack& high) const {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float turned = low[i] * cosines[i] - high[i] * sines[i];
      high[i] = high[i] * cosines[i] + low[i] * sines[i];
      low[i] = turned;
    }
  }
};

}  // namespace octavo::cuda
