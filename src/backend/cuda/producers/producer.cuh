#pragma once

// The kernel behind every producer. It asks a formula for FP32 values, and writes them as BF16, as FP8 in both layouts,
// and into the amax and the column sums, without their ever passing through memory.
//
// A formula is a template on the Access, with:
//   kOutputs    how many matrices it makes, all of one extent
//   kStored     how many of those, from the first, may be stored; the rest are only summed
//   kSummed     a bit for each output that the Fast kernel can sum; sums cost registers
//   kRowsAtOnce how many rows a thread loads before it uses one; they cost registers too
//   column(col)            what is the same for every row
//   load(row, col)         issues the loads of one pack, and uses none
//   compute(loaded, column, out)
//
// A sink turns one output into FP8. It takes each pack, and finishes once the whole tile is computed.

#include "backend/cuda/producers/block_sink.cuh"
#include "backend/cuda/producers/tensor_sink.cuh"

namespace octavo::cuda {

/// The defaults of a formula: one output, and nothing to know about its columns.
struct SimpleFormula {
  static constexpr int kOutputs = 1;
  static constexpr int kStored = 1;
  static constexpr unsigned kSummed = 0;
  static constexpr int kRowsAtOnce = kQuad;
  struct Column {};
  __device__ Column column(int64_t /*col*/) const { return {}; }
};

template <int kCount>
struct Targets {
  Target at[kCount];
};

__device__ inline void write_tile_sums(const Pack& sums, const Tensor& tile_sums,
                                       float (&shared)[kQuadsInPass][kTile]) {
  __syncthreads();
  auto* mine = reinterpret_cast<float4*>(&shared[threadIdx.x / kPacksAcross][threadIdx.x % kPacksAcross * kPack]);
  mine[0] = {sums[0], sums[1], sums[2], sums[3]};
  mine[1] = {sums[4], sums[5], sums[6], sums[7]};
  __syncthreads();
  const int64_t col = int64_t{blockIdx.x} * kTile + threadIdx.x;
  if (threadIdx.x >= kTile || col >= tile_sums.cols) return;
  float total = 0;
  for (int part = 0; part < kQuadsInPass; ++part) total += shared[part][threadIdx.x];
  *address<float>(tile_sums, block_y(), col) = total;
}

template <class Sink, int kStored>
union TileMemory {
  typename Sink::Shared tiles[kStored];
  float sums[kQuadsInPass][kTile];
};

template <class Formula, class Access, class Sink>
__global__ void __launch_bounds__(kThreads, Access::kFast ? 2 : 1)
    produce_tiles(const __grid_constant__ Formula formula, const __grid_constant__ Targets<Formula::kOutputs> targets,
                  const Extent extent) {
  constexpr int kOutputs = Formula::kOutputs;
  constexpr int kStored = Formula::kStored;
  constexpr unsigned kSummed = Access::kFast ? Formula::kSummed : ~0U;
  extern __shared__ uint4 shared_memory[];
  auto& shared = *reinterpret_cast<TileMemory<Sink, kStored>*>(shared_memory);

  const int pack = threadIdx.x % kPacksAcross;
  const int64_t first_row = int64_t{block_y()} * kTile;
  if (first_row >= extent.rows) return;
  const int64_t first_col = int64_t{blockIdx.x} * kTile;
  const int64_t col = first_col + pack * kPack;
  const int64_t live_rows = extent.live_rows != nullptr ? min(extent.rows, int64_t{*extent.live_rows}) : extent.rows;
  // Threads past the edge load from inside it, and zero what they compute. No load waits behind a branch.
  const int64_t loaded_col = col < extent.cols ? col : 0;
  const int live_cols = static_cast<int>(max(min(extent.cols - col, int64_t{kPack}), int64_t{0}));
  const auto column = formula.column(loaded_col);

  Sink sinks[kStored];
  Pack sums[kOutputs] = {};
#pragma unroll
  for (int n = 0; n < kStored; ++n) sinks[n].begin(targets.at[n]);

#pragma unroll 1
  for (int quad = threadIdx.x / kPacksAcross; quad < kQuadsDown; quad += kQuadsInPass) {
    const int64_t top = first_row + quad * kQuad;
    typename Formula::Loaded loaded[kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
#pragma unroll
      for (int ahead = r; r % Formula::kRowsAtOnce == 0 && ahead < r + Formula::kRowsAtOnce; ++ahead) {
        loaded[ahead] = formula.load(min(top + ahead, extent.rows - 1), loaded_col);
      }
      const int64_t row = top + r;
      Pack values[kOutputs];
      formula.compute(loaded[r], column, values);
#pragma unroll
      for (int n = 0; n < kOutputs; ++n) {
        values[n].keep(row < live_rows ? live_cols : 0);
        if ((kSummed >> n & 1U) == 0) continue;
#pragma unroll
        for (int i = 0; i < kPack; ++i) sums[n][i] += values[n][i];
      }
#pragma unroll
      for (int n = 0; n < kStored; ++n) {
        const Target& target = targets.at[n];
        if (row < target.plain.rows) Access::store(target.plain, row, col, values[n]);
        sinks[n].take(target, shared.tiles[n], quad, r, pack, values[n]);
      }
    }
#pragma unroll
    for (int n = 0; n < kStored; ++n) sinks[n].end_quad(targets.at[n], shared.tiles[n], quad, pack);
  }

  __syncthreads();
#pragma unroll
  for (int n = 0; n < kStored; ++n) sinks[n].finish(targets.at[n], shared.tiles[n]);
#pragma unroll
  for (int n = 0; n < kOutputs; ++n) {
    const Tensor& tile_sums = targets.at[n].tile_sums;
    if ((kSummed >> n & 1U) != 0 && tile_sums.data != nullptr) write_tile_sums(sums[n], tile_sums, shared.sums);
  }
}

template <template <class> class SinkOf, class Access, class Formula>
void launch_tiles(const Queue& queue, dim3 grid, const Formula& formula, const Targets<Formula::kOutputs>& targets,
                  const Extent& extent) {
  using Sink = SinkOf<Access>;
  launch_as(queue, {.blocks = grid, .shared_bytes = sizeof(TileMemory<Sink, Formula::kStored>)},
            produce_tiles<Formula, Access, Sink>, formula, targets, extent);
}

/// Casts blocks in a second pass, from FP32 values in scratch memory, which spares each formula a fourth kernel.
template <class Formula>
void launch_general(const Queue& queue, dim3 grid, const Formula& formula, const Targets<Formula::kOutputs>& targets,
                    const Extent& extent) {
  Targets<Formula::kOutputs> first = targets;
  for (Target& target : first.at) {
    if (!target.has_blocks()) continue;
    target = {.plain = queue.scratch.matrix(DType::f32, extent.rows, extent.cols), .tile_sums = target.tile_sums};
  }
  launch_tiles<TensorSink, General>(queue, grid, formula, first, extent);
  for (int n = 0; n < Formula::kStored; ++n) {
    Target rest = targets.at[n];
    rest.column_sums = rest.tile_sums = {};
    if (rest.has_blocks()) cast_to_blocks(first.at[n].plain, rest, queue);
  }
}

/// Runs a formula, which is built from `inputs`. `fast` says whether those suit the Fast access.
template <template <class> class FormulaOf, class Inputs>
void produce(const Queue& queue, const Inputs& inputs, bool fast, Targets<FormulaOf<Fast>::kOutputs> targets,
             const Extent& extent) {
  bool blocks = false;
  bool whole_scales = false;
  for (int n = 0; n < FormulaOf<Fast>::kOutputs; ++n) {
    const Target& target = targets.at[n];
    blocks = blocks || target.has_blocks();
    whole_scales = whole_scales || target.scale != nullptr;
    const bool whole_packs = reinterpret_cast<uintptr_t>(target.fp8.data) % kPack == 0 && target.fp8.cols % kPack == 0;
    const bool can_sum = !target.column_sums || (FormulaOf<Fast>::kSummed >> n & 1U) != 0;
    fast = fast && Fast::suits({target.plain}) && whole_packs && can_sum && target.blocks != Blocks::rows;
  }
  const dim3 grid = prepare_targets(targets.at, extent, queue);
  if (!fast || (blocks && whole_scales)) {
    launch_general(queue, grid, FormulaOf<General>{{}, inputs}, targets, extent);
  } else if (blocks) {
    launch_tiles<BlockSink, Fast>(queue, grid, FormulaOf<Fast>{{}, inputs}, targets, extent);
  } else {
    launch_tiles<TensorSink, Fast>(queue, grid, FormulaOf<Fast>{{}, inputs}, targets, extent);
  }
  finish_targets(targets.at, queue);
}

}  // namespace octavo::cuda
