#pragma once

#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

/// Calls `visit(index, the sum of the terms before it)` for each index up to `count` itself. A whole warp calls it.
template <class Term, class Visit>
__device__ void for_each_prefix_sum(int count, Term term, Visit visit) {
  int carried = 0;
  for (int first = 0; first <= count; first += kWarp) {
    const int index = first + lane();
    const int own = index < count ? term(index) : 0;
    int sum = own;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int lower = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane() >= distance) sum += lower;
    }
    if (index <= count) visit(index, carried + sum - own);
    carried += __shfl_sync(kAllLanes, sum, kWarp - 1);
  }
}

}  // namespace octavo::cuda
