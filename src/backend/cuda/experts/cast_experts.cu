// A stack of weights to FP8, in two passes: each row's amax, and then the cast.

#include <cuda_fp8.h>

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"
#include "ops/block_scales.h"

namespace octavo::cuda {
namespace {

/// By the bits, under which NaN is the largest.
__device__ float larger_magnitude(float a, float b) {
  return __uint_as_float(max(bits_of(fabsf(a)), bits_of(fabsf(b))));
}

__device__ float block_amax(float own) {
  return block_reduce(own, [](float a, float b) { return larger_magnitude(a, b); });
}

/// A block for each row.
__global__ void find_row_amaxes(const Tensor x, const Tensor amaxes) {
  float amax = 0;
  for (int64_t col = threadIdx.x; col < x.cols; col += kThreads)
    amax = larger_magnitude(amax, load_one(x, blockIdx.x, col));
  amax = block_amax(amax);
  if (threadIdx.x == 0) element<float>(amaxes, blockIdx.x) = amax;
}

/// A block for each expert.
__global__ void fit_expert_scales(const Tensor amaxes, const Tensor multipliers, const Tensor inverses) {
  const int64_t rows = amaxes.cols / inverses.cols;
  float amax = 0;
  for (int64_t row = threadIdx.x; row < rows; row += kThreads)
    amax = larger_magnitude(amax, element<float>(amaxes, blockIdx.x * rows + row));
  const BlockScale scale = row_scale(block_amax(amax));
  if (threadIdx.x != 0) return;
  element<float>(multipliers, blockIdx.x) = scale.multiplier;
  element<float>(inverses, blockIdx.x) = scale.inverse;
}

/// A block for each row.
__global__ void encode_rows(const Tensor x, const Tensor multipliers, const Tensor fp8) {
  const float multiplier = element<float>(multipliers, blockIdx.x / (x.rows / multipliers.cols));
  for (int64_t col = threadIdx.x; col < x.cols; col += kThreads) {
    *address<uint8_t>(fp8, blockIdx.x, col) =
        __nv_cvt_float_to_fp8(load_one(x, blockIdx.x, col) * multiplier, __NV_SATFINITE, __NV_E4M3);
  }
}

}  // namespace

void execute(const CastExperts& op, const Queue& queue) {
  const Layouts& out = op.out;
  const Tensor amaxes = queue.scratch.vector(DType::f32, op.x.rows);
  const Tensor multipliers = queue.scratch.vector(DType::f32, out.block_scales.cols);
  const auto rows = static_cast<unsigned>(op.x.rows);
  launch(queue, find_row_amaxes, rows, op.x, amaxes);
  launch(queue, fit_expert_scales, static_cast<unsigned>(multipliers.cols), amaxes, multipliers, out.block_scales);
  launch(queue, encode_rows, rows, op.x, multipliers, out.fp8);
  if (out.fp8_transposed) execute(Transpose{out.fp8, out.fp8_transposed}, queue);
}

}  // namespace octavo::cuda
