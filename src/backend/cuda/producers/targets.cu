#include "backend/cuda/access.cuh"
#include "backend/cuda/grid.cuh"
#include "backend/cuda/producers/targets.h"

namespace octavo::cuda {
namespace {

constexpr int kMostOutputs = 4;

struct Sums {
  Tensor tile_sums[kMostOutputs];
  Tensor totals[kMostOutputs];
};

/// A block takes 32 columns of one output, and each of its warps every eighth tile.
__global__ void add_tile_sums(const __grid_constant__ Sums sums) {
  const Tensor& tile_sums = sums.tile_sums[blockIdx.y];
  const Tensor& totals = sums.totals[blockIdx.y];
  __shared__ float by_warp[kWarps][kWarp];
  const int warp = threadIdx.x / kWarp;
  const int64_t col = int64_t{blockIdx.x} * kWarp + lane();
  float sum = 0;
  if (col < totals.cols) {
#pragma unroll 4
    for (int64_t tile = warp; tile < tile_sums.rows; tile += kWarps) sum += *address<float>(tile_sums, tile, col);
  }
  by_warp[warp][lane()] = sum;
  __syncthreads();
  if (warp != 0 || col >= totals.cols) return;
  for (int other = 1; other < kWarps; ++other) sum += by_warp[other][lane()];
  element<float>(totals, col) += sum;
}

}  // namespace

Target Target::of(const Layouts& out, int64_t first, int64_t cols) {
  const int64_t all_cols = out.fp8 ? out.fp8.cols : out.fp8_transposed.rows;
  const int64_t padded_cols = first + cols == all_cols ? padded(all_cols) - first : cols;
  Target target{.plain = out.plain.slice_cols(first, cols),
                .fp8 = with_padding(out.fp8).slice_cols(first, padded_cols),
                .fp8_transposed = with_padding(out.fp8_transposed).slice_rows(first, padded_cols),
                .format = out.fp8 ? out.fp8.dtype : out.fp8_transposed.dtype,
                .scale = out.scale,
                .record_amax = out.record_amax,
                .column_sums = out.column_sums.slice_cols(first, cols),
                .blocks = out.blocks,
                .block_scales = out.block_scales,
                .transposed_block_scales = out.transposed_block_scales};
  if (first > 0) {
    target.block_scales = out.block_scales.slice_rows(first / kBlockSize, ceil_div(cols, kBlockSize));
    target.transposed_block_scales = out.transposed_block_scales.slice_cols(first, padded_cols);
  }
  return target;
}

dim3 prepare_targets(std::span<Target> targets, const Extent& extent, const Queue& queue) {
  const unsigned down = blocks_for(extent.rows, kTile);
  int64_t cols = extent.cols;
  for (Target& target : targets) {
    cols = std::max({cols, target.fp8.cols, target.fp8_transposed.rows});
    if (target.column_sums) target.tile_sums = queue.scratch.matrix(DType::f32, down, extent.cols);
  }
  return folded_grid(blocks_for(cols, kTile), down);
}

void finish_targets(std::span<const Target> targets, const Queue& queue) {
  Sums sums;
  unsigned count = 0;
  for (const Target& target : targets) {
    if (!target.column_sums) continue;
    sums.tile_sums[count] = target.tile_sums;
    sums.totals[count++] = target.column_sums;
  }
  if (count > 0) launch(queue, add_tile_sums, {blocks_for(sums.totals[0].cols, kWarp), count}, sums);
}

bool has_kernels_for_device() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, add_tile_sums);
  cudaGetLastError();
  return status != cudaErrorNoKernelImageForDevice && status != cudaErrorInvalidDeviceFunction;
}

}  // namespace octavo::cuda
