#pragma once

// The two ways in which blocks add up the queries' gradients in global memory. A warp stages 16 rows of 64 columns in
// shared memory, and the copy engine adds them.

#include "backend/cuda/hopper/attention/attention_block.cuh"
#include "backend/cuda/hopper/tile_map.h"

namespace octavo::cuda::attention {

constexpr int kWarpRows = kQueries / kWarpsInGroup;

/// In FP32, in the order of a warp's registers. A later pass rounds them.
template <int kSize>
struct WideSums {
  struct Staged {
    float4 values[kPanelCols / 8][kWarp];
  };
  using Tile = Staged[kSize / kPanelCols][kWarpsInGroup];

  Tile* tiles;

  /// Where a warp's staged sums go.
  struct Target {
    int index;
  };

  __device__ Target stage(Staged& staged, const float (&sums)[32], float factor, const QueryPlace& place, int panel,
                          int warp) const {
#pragma unroll
    for (int i = 0; i < 32; i += 4) {
      staged.values[i / 4][lane()] = {sums[i] * factor, sums[i + 1] * factor, sums[i + 2] * factor,
                                      sums[i + 3] * factor};
    }
    return {(place.index * (kSize / kPanelCols) + panel) * kWarpsInGroup + warp};
  }

  __device__ void send(const Staged& staged, Target target) const {
    add_bytes(&tiles[0][0][0] + target.index, &staged, sizeof(staged));
  }
};

/// In the gradient itself, rounded to BF16 at each addition. That moves half the bytes, and needs no later pass.
template <int kSize>
struct SumsInPlace {
  using Staged = uint8_t[kWarpRows][kSwizzleBytes];

  CUtensorMap q_grad;

  static SumsInPlace of(const Tensor& q_grad) { return {tile_map(q_grad, kWarpRows)}; }

  struct Target {
    int row;
    int col;
  };

  __device__ Target stage(Staged& staged, const float (&sums)[32], float factor, const QueryPlace& place, int panel,
                          int warp) const {
    // The copy engine writes to no negative row. Rows before a document have sums of zero, so they may wrap round.
    const int top = place.top + warp * kWarpRows;
    const int row = (lane() + min(top, 0)) & (kWarpRows - 1);
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      uint32_t pairs[4];
#pragma unroll
      for (int n = 0; n < 4; ++n)
        pairs[n] = Fast::pair(sums[8 * square + 2 * n] * factor, sums[8 * square + 2 * n + 1] * factor);
      store_square(&staged[row][((2 * square + lane() / 16) ^ (row % 8)) * sizeof(uint4)], pairs);
    }
    return {max(top, 0), place.head * kSize + panel * kPanelCols};
  }

  __device__ void send(const Staged& staged, Target target) const { add_tile(q_grad, target.row, target.col, staged); }
};

}  // namespace octavo::cuda::attention
