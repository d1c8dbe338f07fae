#pragma once

// What the warp groups of attention's backward kernels share, in BF16 and in FP8.

#include "backend/cuda/access.cuh"
#include "backend/cuda/hopper/attention/document_tiles.cuh"
#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda::attention {

constexpr int kPanelCols = kSwizzleBytes / 2;
constexpr int kStepBytes = 32;  ///< one product's depth, along a row
constexpr int kSlopeSlots = 2;

/// Among a tile's tokens, so that those of a lane's sums lie together in fours.
__device__ inline int place_for_lanes(int token) {
  return token / 16 * 16 + token % 8 / 2 * 4 + token / 8 % 2 * 2 + token % 2;
}

/// Each at its `place_for_lanes`.
struct alignas(16) QueryStatistics {
  float log_sums[kQueries];  ///< in base 2
  float pulls[kQueries];     ///< the output times its gradient
};

/// Those of a lane's queries among 16.
__device__ inline float4 own_four(const float (&values)[kQueries], int square) {
  return reinterpret_cast<const float4*>(values)[4 * square + lane() % 4];
}

/// The part of a problem that does not depend on the format of its operands.
struct Task {
  DocumentTiles tiles;
  Tensor k_grad;
  Tensor v_grad;
  int heads;  ///< of queries
  int group;  ///< query heads for each key head
};

/// One head's tile of queries.
struct QueryPlace {
  int top;
  int head;
  int index;  ///< among the tiles of all heads
};

/// The slopes are the scores' gradients. Their writers are done with the queries' stage too.
template <int kStages>
struct Signals {
  Barrier keys_loaded;
  Barrier loaded[kStages];
  Barrier slopes_written[kSlopeSlots];
  Barrier slopes_read[kSlopeSlots];

  __device__ void start() {
    keys_loaded.start(1);
    for (Barrier& barrier : loaded) barrier.start(1);
    for (Barrier& barrier : slopes_written) barrier.start(2 * kWarpsInGroup);
    for (Barrier& barrier : slopes_read) barrier.start(kWarpsInGroup);
  }
};

/// The same shared memory. Its address then stays in a register, where ptxas would work it out anew at each use.
template <class Memory>
__device__ Memory& at_hand(Memory& memory) {
  return *static_cast<Memory*>(__cvta_shared_to_generic(uniform(shared_address(&memory))));
}

/// Stores one of a lane's two rows of sums as BF16. Four lanes first trade their pairs, so that each writes 16 bytes.
template <int kSize, int kCount>
__device__ void store_row(const float (&sums)[kCount], int half, float factor, uint16_t* row, bool is_live) {
#pragma unroll
  for (int col = 0; col < kSize; col += 4 * kPack) {
    uint32_t pairs[4];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int i = col / 2 + 4 * n + 2 * half;
      pairs[n] = Fast::pair(sums[i] * factor, sums[i + 1] * factor);
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int distance = 1 + n / 2;
      const int low = n % 2 * (3 - distance);
      const bool is_high = (lane() & distance) != 0;
      const uint32_t got = __shfl_xor_sync(kAllLanes, is_high ? pairs[low] : pairs[low + distance], distance);
      pairs[low] = is_high ? got : pairs[low];
      pairs[low + distance] = is_high ? pairs[low + distance] : got;
    }
    if (is_live) *reinterpret_cast<uint4*>(row + col + lane() % 4 * kPack) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
}

}  // namespace octavo::cuda::attention
