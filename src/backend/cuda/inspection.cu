#include "backend/cuda/codes.cuh"
#include "backend/cuda/launch.cuh"
#include "ops/block_scales.h"

namespace octavo::cuda {
namespace {

constexpr int kMagnitudes = CountCodes::kMagnitudes;
constexpr int kCountingThreads = 64;

/// Most codes may be alike, and atomics on one address take turns. So each thread counts in a column of its own.
__global__ void count_codes(const __grid_constant__ CountCodes op) {
  __shared__ uint32_t counts[kMagnitudes][kCountingThreads];
  for (auto& column : counts) column[threadIdx.x] = 0;
  for (int64_t row = blockIdx.x; row < op.x.rows; row += gridDim.x) {
#pragma unroll 2
    for (int64_t col = threadIdx.x * kPadding; col < op.x.cols; col += kCountingThreads * kPadding) {
      const uint4 loaded = *reinterpret_cast<const uint4*>(address<uint8_t>(op.x, row, col));
      const uint32_t words[4]{loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < kPadding; ++i) {
        if (col + i < op.x.cols) ++counts[(words[i / 4] >> (i % 4 * 8)) % kMagnitudes][threadIdx.x];
      }
    }
  }
  __syncthreads();
  for (int code = threadIdx.x; code < kMagnitudes; code += kCountingThreads) {
    unsigned long long total = 0;
    for (int i = 0; i < kCountingThreads; ++i) total += counts[code][(threadIdx.x + i) % kCountingThreads];
    if (total > 0) atomicAdd(reinterpret_cast<unsigned long long*>(op.counts + code), total);
  }
}

/// A block for each row.
__global__ void row_errors(const __grid_constant__ RowErrors op) {
  float difference = 0;
  float size = 0;
  for (int64_t col = threadIdx.x; col < op.x.cols; col += kThreads) {
    const float reference = load_one(op.reference, blockIdx.x, col);
    const float error = load_one(op.x, blockIdx.x, col) - reference;
    difference += error * error;
    size += reference * reference;
  }
  difference = block_sum(difference);
  size = block_sum(size);
  if (threadIdx.x == 0) element<float>(op.errors, blockIdx.x) = row_error(difference, size);
}

/// A block for each row.
__global__ void widen(const __grid_constant__ Widen op) {
  for (int64_t col = threadIdx.x * kPack; col < op.out.cols; col += kThreads * kPack) {
    General::store(op.out, blockIdx.x, col,
                   decode(load_codes<General>(op.x.values, blockIdx.x, col), scale_of_value(op.x, blockIdx.x, col)));
  }
}

}  // namespace

void execute(const CountCodes& op, const Queue& queue) {
  constexpr int kBlocksOnMultiprocessor = 6;  // as many as their shared memory allows
  const int64_t blocks = std::min<int64_t>(op.x.rows, kBlocksOnMultiprocessor * queue.gpu.multiprocessors);
  launch_as(queue, {static_cast<unsigned>(blocks), kCountingThreads}, count_codes, op);
}

void execute(const RowErrors& op, const Queue& queue) {
  launch(queue, row_errors, static_cast<unsigned>(op.x.rows), op);
}

void execute(const Widen& op, const Queue& queue) { launch(queue, widen, static_cast<unsigned>(op.out.rows), op); }

}  // namespace octavo::cuda
