#pragma once

#include <cfloat>

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

/// The logarithm of a sum of exponentials, in one pass: a thread rescales its sum whenever its maximum rises.
struct LogSum {
  float highest = -FLT_MAX;
  float total = 0;

  __device__ void add(const Pack& logits, float factor = 1) {
    const float before = highest;
    for (int i = 0; i < kPack; ++i) highest = fmaxf(highest, logits[i] * factor);
    total *= __expf(before - highest);
    for (int i = 0; i < kPack; ++i) total += __expf(logits[i] * factor - highest);
  }

  __device__ float of_block() const {
    const float top = block_reduce(highest, [](float a, float b) { return fmaxf(a, b); });
    return top + logf(block_sum(total * __expf(highest - top)));
  }
};

}  // namespace octavo::cuda
