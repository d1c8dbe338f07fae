#pragma once

// The kernel of fused_gemm.cuh on a mixture's experts. Each expert's slots fill whole tiles, so an epilogue need not
// know of them.

#include "backend/cuda/hopper/expert_tiles.cuh"
#include "backend/cuda/hopper/fused_gemm.cuh"

namespace octavo::cuda {
namespace fused {

/// As many as the rest of the shared memory holds.
using Tiles = ExpertTiles<480>;
static_assert(sizeof(Shared) + sizeof(Tiles) <= 227 << 10);

struct GroupedPlace : TilePlace {
  ExpertTile tile;
};

class GroupedLoader;

struct GroupedProblem : Problem {
  template <int kElementBytes>
  using LoaderOf = GroupedLoader;
  /// Hides that of the Problem, which spares the kernel the code for a low-rank term.
  static constexpr int rank = 0;

  Grouping grouping;
  const float* expert_scales;  ///< optional, in place of `b_scale`
  int beyond;                  ///< a row that lies in no tensor, where loads give zeros and nothing is stored

  __device__ static Tiles& tiles() {
    extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
    return *reinterpret_cast<Tiles*>(swizzled_memory + sizeof(Shared));
  }

  __device__ void find_tiles() const { tiles().fill(grouping); }
  __device__ bool has(int index) const { return index < tiles().count(grouping) * columns.tiles; }

  /// An expert may leave the second block of its last pair no rows.
  __device__ GroupedPlace place_of(int index) const {
    const int down = index / columns.tiles;
    ExpertTile tile = tiles().at(grouping, down);
    const int top = static_cast<int>(blockIdx.x % 2) * kTile;
    tile.a_row = top < tile.rows ? tile.a_row + top : beyond;
    if (tile.depth == 0)
      tile = {.expert = tile.expert,
              .rows = tile.rows,
              .depth = 1,
              .a_row = beyond,
              .a_col = 0,
              .b_row = beyond,
              .b_col = 0,
              .out_row = tile.out_row};
    return {{top < tile.rows ? tile.out_row + top : beyond, index - down * columns.tiles}, tile};
  }

  __device__ static int depth_of(const GroupedPlace& place) { return place.tile.depth; }
  __device__ float factor_of(const GroupedPlace& place, float common) const {
    return expert_scales != nullptr ? factor * __ldg(a_scale) * __ldg(expert_scales + place.tile.expert) : common;
  }

  template <class Visit>
  __device__ void for_each_tile(Visit visit) const {
    for (int index = first_index(); has(index); index = index_after(index)) visit(place_of(index));
  }
};

/// As Loader, for FP8.
class GroupedLoader {
 public:
  __device__ explicit GroupedLoader(const GroupedProblem& problem) { start_tile(problem); }

  __device__ void load_next(const GroupedProblem& problem, Shared& shared) {
    if (a_col_ >= end_) return;
    shared.used[ring_.slot].wait(ring_.round - 1);
    if (is_elected()) {
      Barrier& loaded = shared.loaded[ring_.slot];
      loaded.expect(3 * kTileBytes);
      load_tile_for_pair(shared.stages[ring_.slot].b[blockIdx.x % 2], problem.b, b_row_, a_col_ + b_shift_, loaded);
      load_tile(shared.stages[ring_.slot].a, problem.a, a_row_, a_col_, loaded);
    }
    __syncwarp();
    ring_.advance();
    a_col_ += kSwizzleBytes;
    if (a_col_ < end_) return;
    index_ = Problem::index_after(index_);
    start_tile(problem);
  }

 private:
  __device__ void start_tile(const GroupedProblem& problem) {
    if (!problem.has(index_)) return;
    const GroupedPlace place = problem.place_of(index_);
    a_row_ = place.tile.a_row;
    a_col_ = place.tile.a_col;
    end_ = a_col_ + place.tile.depth;
    b_shift_ = place.tile.b_col - a_col_;
    b_row_ = place.tile.b_row + place.across * problem.columns.step +
             static_cast<int>(blockIdx.x % 2) * problem.columns.second_half;
  }

  int index_ = Problem::first_index();
  int a_row_ = 0;
  int a_col_ = 0;  ///< at or past `end_` after the last tile
  int end_ = 0;
  int b_row_ = 0;
  int b_shift_ = 0;
  Ring<kStages> ring_;
};

}  // namespace fused

inline bool suits_fused_gemm(const GroupedGemm& op, const Queue& queue) {
  const Gemm& whole = op.whole;
  const GroupedGemm::Part second = op.part(1, 0, 0);
  return queue.gpu.hopper && whole.b.values.dtype == DType::e4m3 && whole.fast_accumulation &&
         whole.a.blocks == Blocks::none && (whole.b.blocks == Blocks::none || whole.b.blocks == Blocks::experts) &&
         whole.out.dtype == DType::bf16 && Fast::suits({whole.out, whole.addend}) && whole.out.cols % kPadding == 0 &&
         op.routing.unit % kTile == 0 && second.rows % kTile == 0 && second.b_col % kPadding == 0 &&
         std::max({whole.out.rows, whole.b.values.rows, whole.b.values.cols}) < INT32_MAX / 8 &&
         fused::Tiles::hold(op, 2 * kTile);
}

template <class Epilogue, DType kFormatOfA = DType::e4m3>
void launch_grouped_gemm(const Queue& queue, const GroupedGemm& op, TileColumns columns,
                         const typename Epilogue::Arguments& arguments) {
  if (queue.scratch.dry()) return;
  const Gemm& whole = op.whole;
  const int64_t most_rows = std::max({whole.out.rows, whole.a.values.rows, whole.b.values.rows});
  const fused::GroupedProblem problem{{.a = tile_map(whole.a.values, kTile),
                                       .b = tile_map(whole.b.values, kTile),
                                       .a_scale = whole.a.scales.as<float>(),
                                       .b_scale = whole.b.scales.as<float>(),
                                       .factor = whole.factor,
                                       .columns = columns},
                                      Grouping::of(op, 2 * kTile),
                                      whole.b.blocks == Blocks::experts ? whole.b.scales.as<float>() : nullptr,
                                      static_cast<int>(round_up(most_rows, kTile))};
  const int64_t pairs =
      std::min<int64_t>(queue.gpu.multiprocessors / 2, Grouping::most_tiles(op, 2 * kTile) * columns.tiles);
  launch_as(queue,
            {.blocks = static_cast<unsigned>(2 * pairs),
             .threads = fused::kGroups * kGroup,
             .shared_bytes = sizeof(fused::Shared) + sizeof(fused::Tiles),
             .cluster = 2},
            fused::gemm_with<Epilogue, kFormatOfA, fused::GroupedProblem>, problem, arguments);
}

}  // namespace octavo::cuda
