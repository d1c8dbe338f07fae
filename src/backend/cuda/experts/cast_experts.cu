// A stack of weights to FP8, in two passes: each row's amax, and then the cast.

#include <cuda_fp8.h>

#include "backend/cuda/producers/producer.cuh"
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

/// A warp for each row.
template <class Access>
__global__ void find_row_amaxes(const Tensor x, const Tensor amaxes) {
  const int64_t row = min(global_warp(), x.rows - 1);
  float amax = 0;
#pragma unroll 4
  for (int64_t col = lane() * kPack; col < x.cols; col += kWarp * kPack) {
    for (const float value : load_pack<Access>(x, row, col).values) amax = larger_magnitude(amax, value);
  }
  amax = warp_reduce(amax, [](float a, float b) { return larger_magnitude(a, b); });
  if (lane() == 0) element<float>(amaxes, row) = amax;
}

/// A block for each expert.
__global__ void fit_expert_scales(const Tensor amaxes, const Tensor multipliers, const Tensor inverses, Scale* unit) {
  const int64_t rows = amaxes.cols / inverses.cols;
  float amax = 0;
  for (int64_t row = threadIdx.x; row < rows; row += kThreads)
    amax = larger_magnitude(amax, element<float>(amaxes, blockIdx.x * rows + row));
  const BlockScale scale = row_scale(block_amax(amax));
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) *unit = {};
  element<float>(multipliers, blockIdx.x) = scale.multiplier;
  element<float>(inverses, blockIdx.x) = scale.inverse;
}

struct ScaledRows {
  Tensor x;
  const float* multipliers;
  uint32_t rows;  ///< of an expert
};

template <class Access>
struct ScaleFormula : SimpleFormula {
  struct Loaded {
    typename Access::Raw x;
    float multiplier;
  };
  ScaledRows in;

  __device__ Loaded load(int64_t row, int64_t col) const {
    return {Access::load(in.x, row, col), in.multipliers[static_cast<uint32_t>(row) / in.rows]};
  }

  __device__ void compute(const Loaded& loaded, Column, Pack (&out)[1]) const {
    out[0] = Access::unpack(loaded.x);
    for (float& value : out[0].values) value *= loaded.multiplier;
  }
};

/// For sizes at which a producer would write padding. A block for each row.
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
  auto* unit = static_cast<Scale*>(queue.scratch.bytes(sizeof(Scale)));  // for values that are scaled already
  const bool fast = Fast::suits({op.x});
  launch(queue, fast ? find_row_amaxes<Fast> : find_row_amaxes<General>, blocks_for(rows, kWarps), op.x, amaxes);
  launch(queue, fit_expert_scales, static_cast<unsigned>(multipliers.cols), amaxes, multipliers, out.block_scales,
         unit);
  if (op.x.rows % kPadding == 0 && op.x.cols % kPadding == 0) {
    const ScaledRows in{op.x, multipliers.as<float>(), static_cast<uint32_t>(rows / multipliers.cols)};
    const Target target =
        Target::of({.fp8 = out.fp8, .fp8_transposed = out.fp8_transposed, .scale = unit}, 0, op.x.cols);
    return produce<ScaleFormula>(queue, in, fast, {target}, {op.x.rows, op.x.cols});
  }
  launch(queue, encode_rows, rows, op.x, multipliers, out.fp8);
  if (out.fp8_transposed) execute(Transpose{out.fp8, out.fp8_transposed}, queue);
}

}  // namespace octavo::cuda
