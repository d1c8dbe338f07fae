#pragma once

// The producer for inference. A block holds a whole row in registers, so it reads the row once and still knows its amax
// before the cast. With few rows it is also quicker than the tiles of producer.cuh.
//
// A formula has `make(row)`, which fills `row.packs`. It calls follow_earlier_kernel().

#include "backend/cuda/producers/tensor_sink.cuh"
#include "ops/block_scales.h"

namespace octavo::cuda {

constexpr int kMostRowThreads = 1024;

/// One thread's part of a row.
template <int kPacks>
struct HeldRow {
  static constexpr int kCount = kPacks;
  int64_t index;
  int cols;
  Pack packs[kPacks] = {};

  /// Calls `visit(n, col)` for each pack that lies within the row.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      if (const int col = static_cast<int>(n * blockDim.x + threadIdx.x) * kPack; col < cols) visit(n, col);
    }
  }

  __device__ void load(const Tensor& tensor, Fast::Raw (&raw)[kPacks], int64_t row) const {
    for_each([&](int n, int col) { raw[n] = Fast::load(tensor, row, col); });
  }

  /// Over the whole row. `kUse` numbers the reductions of one kernel, so that each needs only one barrier.
  template <int kUse, class Term, class Combine>
  __device__ float reduce(Term term, Combine combine) const {
    __shared__ float by_warp[kMostRowThreads / kWarp];
    float value = 0;
    for_each([&](int n, int /*col*/) {
      for (int i = 0; i < kPack; ++i) value = combine(value, term(packs[n][i]));
    });
    value = warp_reduce(value, combine);
    if (lane() == 0) by_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    return warp_reduce(lane() < static_cast<int>(blockDim.x) / kWarp ? by_warp[lane()] : 0.0F, combine);
  }
};

/// Of the strip that this lane holds a pack of, and its neighbours the rest. The whole warp calls it.
__device__ inline float strip_amax(const Pack& values) {
  float amax = 0;
  for (int i = 0; i < kPack; ++i) amax = sticky_max(amax, fabsf(values[i]));
#pragma unroll
  for (int distance = 1; distance < kBlockSize / kPack; distance *= 2)
    amax = sticky_max(amax, __shfl_xor_sync(kAllLanes, amax, distance));
  return amax;
}

template <int kPacks>
__device__ void write_strips(const HeldRow<kPacks>& row, const Layouts& out) {
  BlockScale scales[kPacks];
#pragma unroll
  for (int n = 0; n < kPacks; ++n) scales[n] = block_scale(strip_amax(row.packs[n]));
  row.for_each([&](int n, int col) {
    *reinterpret_cast<uint2*>(address<uint8_t>(out.fp8, row.index, col)) =
        encode<__NV_E4M3>(row.packs[n], scales[n].multiplier);
    if (col % kBlockSize == 0 && row.index < out.block_scales.cols)
      *address<float>(out.block_scales, col / kBlockSize, row.index) = scales[n].inverse;
  });
}

template <int kPacks>
__device__ void write_with_one_scale(const HeldRow<kPacks>& row, const Layouts& out) {
  const BlockScale scale = row_scale(row.template reduce<0>([](float x) { return fabsf(x); }, sticky_max));
  row.for_each([&](int n, int col) {
    *reinterpret_cast<uint2*>(address<uint8_t>(out.fp8, row.index, col)) =
        encode<__NV_E4M3>(row.packs[n], scale.multiplier);
  });
  if (threadIdx.x == 0 && row.index < out.block_scales.cols)
    element<float>(out.block_scales, row.index) = scale.inverse;
}

template <class Formula, int kPacks, bool kStrips = false>
__global__ void __launch_bounds__(kMostRowThreads)
    produce_row(const __grid_constant__ Formula formula, const __grid_constant__ Layouts out, const Extent extent) {
  HeldRow<kPacks> row{blockIdx.x, static_cast<int>(extent.cols)};
  if (row.index < extent.rows) {
    formula.make(row);
    if (out.plain.data != nullptr)
      row.for_each([&](int n, int col) { Fast::store(out.plain, row.index, col, row.packs[n]); });
  } else {
    follow_earlier_kernel();
  }
  if (out.fp8.data == nullptr) return;
  kStrips ? write_strips(row, out) : write_with_one_scale(row, out);
}

/// For inputs that suit the Fast access.
inline bool suits_row_producer(const Layouts& out, const Extent& extent) {
  constexpr int64_t kFewRows = 2048;
  const bool plain_alone = !out.without_plain().wanted() && extent.rows <= kFewRows;
  const bool strips_alone =
      out.blocks == Blocks::strips && out.fp8 && !out.fp8_transposed && !out.column_sums && extent.rows <= kFewRows;
  return (out.blocks == Blocks::rows || plain_alone || strips_alone) && extent.live_rows == nullptr &&
         Fast::suits({out.plain}) && extent.cols % kPadding == 0 && extent.cols <= 4 * kMostRowThreads * kPack;
}

template <class Formula>
void produce_rows(const Queue& queue, const Formula& formula, const Layouts& out, const Extent& extent) {
  const int packs = extent.cols <= 4096 && extent.rows <= 1024 ? 2 : 4;
  const auto with_strips = packs == 2 ? produce_row<Formula, 2, true> : produce_row<Formula, 4, true>;
  const auto without = packs == 2 ? produce_row<Formula, 2> : produce_row<Formula, 4>;
  launch_as(queue,
            {.blocks = static_cast<unsigned>(out.fp8 ? padded(extent.rows) : extent.rows),
             .threads = kWarp * blocks_for(extent.cols, packs * kPack * kWarp),
             .follows = true},
            out.blocks == Blocks::strips ? with_strips : without, formula, out, extent);
}

}  // namespace octavo::cuda
