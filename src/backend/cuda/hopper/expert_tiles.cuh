#pragma once

// Divides the rows of a grouped GEMM into tiles that each belong to one expert. Only the device knows how many.

#include "backend/cuda/experts/prefix_sums.cuh"

namespace octavo::cuda {

/// GroupedGemm::part, without its divisions.
struct Grouping {
  const int32_t* offsets;
  int experts;
  bool sums_slots;
  int height;  ///< of a tile
  int rows;    ///< of each expert's product, if it sums slots
  int depth;   ///< if it does not
  int b_rows;  ///< from one expert to the next
  int b_cols;

  static Grouping of(const GroupedGemm& op, int height) {
    const GroupedGemm::Part second = op.part(1, 0, 0);
    return {op.routing.offsets.as<int32_t>(),    static_cast<int>(op.routing.rule.experts),
            op.pass == GroupedPass::weight_grad, height,
            static_cast<int>(second.rows),       static_cast<int>(second.depth),
            static_cast<int>(second.b_row),      static_cast<int>(second.b_col)};
  }

  /// Each expert that has rows may leave its last tile short.
  static int64_t most_tiles(const GroupedGemm& op, int height) {
    return ceil_div(op.whole.out.rows, height) + std::min(op.routing.rule.experts, op.whole.out.rows);
  }
};

/// As a GroupedGemm::Part, from the tile's first row to the expert's last.
struct ExpertTile {
  int expert, rows, depth, a_row, a_col, b_row, b_col, out_row;
};

/// In shared memory.
template <int kMostExperts>
class ExpertTiles {
 public:
  static bool hold(const GroupedGemm& op, int height) {
    return op.routing.rule.experts <= kMostExperts && Grouping::most_tiles(op, height) <= UINT16_MAX;
  }

  /// The whole block calls it.
  __device__ void fill(const Grouping& grouping) {
    for (int expert = threadIdx.x; expert <= grouping.experts; expert += blockDim.x)
      offsets_[expert] = grouping.offsets[expert];
    __syncthreads();
    if (threadIdx.x < kWarp) {
      for_each_prefix_sum(
          grouping.experts,
          [&](int expert) {
            return ((grouping.sums_slots ? grouping.rows : slots_of(expert)) + grouping.height - 1) / grouping.height;
          },
          [&](int expert, int before) { first_tiles_[expert] = static_cast<uint16_t>(before); });
    }
    __syncthreads();
  }

  __device__ int count(const Grouping& grouping) const { return first_tiles_[grouping.experts]; }

  /// A whole warp calls it.
  __device__ ExpertTile at(const Grouping& grouping, int index) const {
    int passed = 0;
#pragma unroll 4
    for (int other = 1 + lane(); other < grouping.experts; other += kWarp)
      passed += first_tiles_[other] <= index ? 1 : 0;
    const int expert = __reduce_add_sync(kAllLanes, passed);
    const int top = (index - first_tiles_[expert]) * grouping.height;
    const int first = offsets_[expert];
    if (grouping.sums_slots)
      return {expert, grouping.rows - top, slots_of(expert), top, first, 0, first, expert * grouping.rows + top};
    return {expert, slots_of(expert) - top,   grouping.depth,           first + top,
            0,      expert * grouping.b_rows, expert * grouping.b_cols, first + top};
  }

 private:
  __device__ int slots_of(int expert) const { return offsets_[expert + 1] - offsets_[expert]; }

  int32_t offsets_[kMostExperts + 1];
  uint16_t first_tiles_[kMostExperts + 1];
};

}  // namespace octavo::cuda
