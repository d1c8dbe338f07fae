// The grouped GEMM for every GPU and every type: FP32 products on tiles in shared memory, without tensor cores. The
// grid has room for any routing, and each block finds its expert from the offsets.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "backend/cuda/access.cuh"
#include "backend/cuda/grid.cuh"
#include "backend/cuda/hopper/grouped_gemm.h"
#include "ops/block_scales.h"

namespace octavo::cuda {
namespace {

constexpr int kSide = 64;  ///< of a block's tile of the output
constexpr int kDepth = 16;
constexpr int kAcross = 16;  ///< threads along each side
constexpr int kOwn = kSide / kAcross;
static_assert(kAcross * kAcross == kThreads && kSide * kDepth % kThreads == 0);

using Staged = float[kDepth][kSide + 1];

/// A block's rows of one expert's product. Those of a block that is not needed start past the last.
struct Assignment {
  int64_t expert;
  GroupedGemm::Part part;
  int64_t first_row;
};

__device__ GroupedGemm::Part part_of(const GroupedGemm& op, int64_t expert) {
  const int32_t first = element<int32_t>(op.routing.offsets, expert);
  return op.part(expert, first, element<int32_t>(op.routing.offsets, expert + 1) - first);
}

__device__ Assignment assignment_of(const GroupedGemm& op, int64_t tile) {
  for (int64_t expert = 0;; ++expert) {
    const GroupedGemm::Part part = part_of(op, expert);
    const int64_t tiles = ceil_div(part.rows, kSide);
    if (tile < tiles || expert + 1 == op.routing.rule.experts) return {expert, part, tile * kSide};
    tile -= tiles;
  }
}

__device__ float real_value(const ScaledTensor& matrix, int64_t row, int64_t col, int64_t expert) {
  const DType dtype = matrix.values.dtype;
  if (dtype != DType::e4m3 && dtype != DType::e5m2) return load_one(matrix.values, row, col);
  const uint8_t code = *address<uint8_t>(matrix.values, row, col);
  return __half2float(__nv_cvt_fp8_to_halfraw(code, dtype == DType::e4m3 ? __NV_E4M3 : __NV_E5M2)) *
         scale_of_value(matrix, row, col, expert);
}

/// Part of an operand, as it would lie if it were not transposed.
struct Window {
  int64_t row, rows, col, cols;
};

/// Zeroes what lies outside the window.
__device__ void stage(const ScaledTensor& matrix, bool transposed, int64_t expert, const Window& window, Staged& to) {
  for (int index = threadIdx.x; index < kSide * kDepth; index += kThreads) {
    const int i = transposed ? index % kSide : index / kDepth;  // neighbouring threads read neighbouring values
    const int l = transposed ? index / kSide : index % kDepth;
    const int64_t row = window.row + i;
    const int64_t col = window.col + l;
    const bool is_inside = i < window.rows && l < window.cols;
    to[l][i] = is_inside ? real_value(matrix, transposed ? col : row, transposed ? row : col, expert) : 0.0F;
  }
}

__global__ void __launch_bounds__(kThreads) multiply_groups(const __grid_constant__ GroupedGemm op) {
  __shared__ Staged a;
  __shared__ Staged b;
  const Gemm& whole = op.whole;
  // These follow from the block's index alone, so all its threads meet the same barriers.
  const auto [expert, part, first_row] = assignment_of(op, blockIdx.x);
  const int64_t first_col = int64_t{block_y()} * kSide;
  const int64_t rows = part.rows - first_row;
  const int64_t cols = whole.out.cols - first_col;
  const int64_t depth = rows > 0 && cols > 0 ? part.depth : 0;

  const int down = threadIdx.x / kAcross;
  const int across = threadIdx.x % kAcross;
  float sums[kOwn][kOwn] = {};
  for (int64_t done = 0; done < depth; done += kDepth) {
    stage(whole.a, whole.a_transposed, expert, {part.a_row + first_row, rows, part.a_col + done, depth - done}, a);
    stage(whole.b, whole.b_transposed, expert, {part.b_row + first_col, cols, part.b_col + done, depth - done}, b);
    __syncthreads();
#pragma unroll
    for (int l = 0; l < kDepth; ++l) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < kOwn; ++j) sums[i][j] += a[l][down + i * kAcross] * b[l][across + j * kAcross];
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      if (down + i * kAcross >= rows || across + j * kAcross >= cols) continue;
      const int64_t row = part.out_row + first_row + down + i * kAcross;
      const int64_t col = first_col + across + j * kAcross;
      const float addend = whole.addend.data != nullptr ? load_one(whole.addend, row, col) : 0.0F;
      store_one(whole.out, row, col, whole.factor * sums[i][j] + addend);
    }
  }
}

}  // namespace

void execute(const GroupedGemm& op, const Queue& queue) {
  if (try_fused_grouped_gemm(op, queue) || try_swapped_grouped_gemm(op, queue)) return;
  const Tensor& out = op.whole.out;
  // Each expert that has rows may leave its last tile short.
  const int64_t tiles = ceil_div(out.rows, kSide) + std::min(op.routing.rule.experts, out.rows);
  launch(queue, multiply_groups, folded_grid(static_cast<unsigned>(tiles), blocks_for(out.cols, kSide)), op);
}

}  // namespace octavo::cuda
