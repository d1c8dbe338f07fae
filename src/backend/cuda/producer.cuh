#pragma once

// The kernel behind every producer. It asks a formula for FP32 values, and writes them as BF16, as FP8 in both layouts,
// and into the amax and the column sums, without their ever passing through memory.
//
// A formula is a template on the Access, with:
//   kOutputs    how many matrices it makes, all of one extent
//   kStored     how many of those, from the first, may be stored; the rest are only summed
//   kSummed     a bit for each output that the Fast kernel can sum; sums cost registers
//   column(col)            what is the same for every row
//   load(row, col)         issues the loads of one pack, and uses none
//   compute(loaded, column, out)

#include <cuda_fp8.h>

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"
#include "backend/cuda/targets.h"

namespace octavo::cuda {

constexpr int kPacksAcross = kTile / kPack;
constexpr int kQuad = 4;  ///< rows that a thread takes at once: one word of the transposed layout
constexpr int kQuadsDown = kTile / kQuad;
constexpr int kQuadsInPass = kThreads / kPacksAcross;

/// The defaults of a formula: one output, and nothing to know about its columns.
struct SimpleFormula {
  static constexpr int kOutputs = 1;
  static constexpr int kStored = 1;
  static constexpr unsigned kSummed = 0;
  struct Column {};
  __device__ Column column(int64_t /*col*/) const { return {}; }
};

template <int kCount>
struct Targets {
  Target at[kCount];
};

/// Unlike fmaxf, keeps NaN.
__device__ inline float sticky_max(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

template <__nv_fp8_interpretation_t kFormat>
__device__ uint2 encode(const Pack& pack, float multiplier) {
  uint32_t pairs[kPack / 2];
#pragma unroll
  for (int i = 0; i < kPack / 2; ++i) {
    const float2 scaled{pack[2 * i] * multiplier, pack[2 * i + 1] * multiplier};
    pairs[i] = __nv_cvt_float2_to_fp8x2(scaled, __NV_SATFINITE, kFormat);
  }
  return {__byte_perm(pairs[0], pairs[1], 0x5410), __byte_perm(pairs[2], pairs[3], 0x5410)};
}

template <class Access>
__device__ void store_codes(const Tensor& fp8, int64_t row, int64_t col, uint2 codes) {
  if (row >= fp8.rows || col >= fp8.cols) return;
  uint8_t* target = address<uint8_t>(fp8, row, col);
  if constexpr (Access::kFast) {
    *reinterpret_cast<uint2*>(target) = codes;
  } else {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (col + i < fp8.cols) target[i] = static_cast<uint8_t>((i < 4 ? codes.x : codes.y) >> (i % 4 * 8));
    }
  }
}

/// A tile of FP8 codes on its way to the transposed layout.
class alignas(16) TransposedTile {
 public:
  /// Takes four rows of one pack. The XOR spreads the sixteen packs of a warp over the banks.
  __device__ void put(int quad, int pack, const uint2 (&rows)[kQuad]) {
    uint32_t* column = &words_[pack * kPack][quad ^ (2 * pack)];
    put_square(column, rows[0].x, rows[1].x, rows[2].x, rows[3].x);
    put_square(column + 4 * kQuadsDown, rows[0].y, rows[1].y, rows[2].y, rows[3].y);
  }

  __device__ void write(const Tensor& transposed, int64_t first_row, int64_t first_col) const {
    constexpr int kChunks = kTile / sizeof(uint4);
#pragma unroll
    for (int round = 0; round < kTile * kChunks / kThreads; ++round) {
      const int col = (round * kThreads + threadIdx.x) / kChunks;
      const int chunk = threadIdx.x % kChunks;
      const int pack = col / kPack;
      const uint4 words = reinterpret_cast<const uint4*>(words_[col])[chunk ^ (pack / 2)];
      const int64_t row = first_row + chunk * sizeof(uint4);
      if (first_col + col < transposed.rows && row < transposed.cols) {
        *reinterpret_cast<uint4*>(address<uint8_t>(transposed, first_col + col, row)) =
            pack % 2 == 0 ? words : uint4{words.z, words.w, words.x, words.y};
      }
    }
  }

 private:
  /// Transposes 4 × 4 bytes.
  __device__ static void put_square(uint32_t* column, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    const uint32_t ab_low = __byte_perm(a, b, 0x5140);
    const uint32_t ab_high = __byte_perm(a, b, 0x7362);
    const uint32_t cd_low = __byte_perm(c, d, 0x5140);
    const uint32_t cd_high = __byte_perm(c, d, 0x7362);
    column[0] = __byte_perm(ab_low, cd_low, 0x5410);
    column[kQuadsDown] = __byte_perm(ab_low, cd_low, 0x7632);
    column[2 * kQuadsDown] = __byte_perm(ab_high, cd_high, 0x5410);
    column[3 * kQuadsDown] = __byte_perm(ab_high, cd_high, 0x7632);
  }

  uint32_t words_[kTile][kQuadsDown];
};

/// `seen` is an earlier reading of the amax. Most warps do not beat it, and skip the atomic.
__device__ inline void record_amax(float amax, float seen, Scale* scale) {
  const uint32_t bits = __reduce_max_sync(kAllLanes, __float_as_uint(amax) & 0x7fffffffU);
  if (lane() == 0 && bits > __float_as_uint(seen)) atomicMax(reinterpret_cast<uint32_t*>(&scale->amax), bits);
}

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
  *address<float>(tile_sums, blockIdx.y, col) = total;
}

template <class Formula, class Access>
__global__ void __launch_bounds__(kThreads, Access::kFast ? 2 : 1)
    produce_tiles(const __grid_constant__ Formula formula, const __grid_constant__ Targets<Formula::kOutputs> targets,
                  const Extent extent) {
  constexpr int kOutputs = Formula::kOutputs;
  constexpr int kStored = Formula::kStored;
  constexpr unsigned kSummed = Access::kFast ? Formula::kSummed : ~0U;
  __shared__ union {
    TransposedTile tiles[kStored];
    float sums[kQuadsInPass][kTile];
  } shared;

  const int pack = threadIdx.x % kPacksAcross;
  const int64_t first_row = int64_t{blockIdx.y} * kTile;
  const int64_t first_col = int64_t{blockIdx.x} * kTile;
  const int64_t col = first_col + pack * kPack;
  const int64_t live_rows = extent.live_rows != nullptr ? min(extent.rows, int64_t{*extent.live_rows}) : extent.rows;
  // Threads past the edge load from inside it, and zero what they compute. No load waits behind a branch.
  const int64_t loaded_col = col < extent.cols ? col : 0;
  const int live_cols = static_cast<int>(max(min(extent.cols - col, int64_t{kPack}), int64_t{0}));
  const auto column = formula.column(loaded_col);

  float multipliers[kStored];
  float seen[kStored];
  float amaxes[kStored] = {};
  Pack sums[kOutputs] = {};
#pragma unroll
  for (int n = 0; n < kStored; ++n) {
    const Scale* scale = targets.at[n].scale;
    multipliers[n] = scale != nullptr ? scale->multiplier : 1.0F;
    seen[n] = scale != nullptr ? scale->amax : 0.0F;
  }

#pragma unroll 1
  for (int quad = threadIdx.x / kPacksAcross; quad < kQuadsDown; quad += kQuadsInPass) {
    const int64_t top = first_row + quad * kQuad;
    typename Formula::Loaded loaded[kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) loaded[r] = formula.load(min(top + r, extent.rows - 1), loaded_col);

    uint2 codes[kStored][kQuad];
#pragma unroll
    for (int r = 0; r < kQuad; ++r) {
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
        if (target.scale == nullptr) continue;
#pragma unroll
        for (int i = 0; i < kPack; ++i) amaxes[n] = sticky_max(amaxes[n], fabsf(values[n][i]));
        codes[n][r] = target.format == DType::e5m2 ? encode<__NV_E5M2>(values[n], multipliers[n])
                                                   : encode<__NV_E4M3>(values[n], multipliers[n]);
        store_codes<Access>(target.fp8, row, col, codes[n][r]);
      }
    }
#pragma unroll
    for (int n = 0; n < kStored; ++n) {
      if (targets.at[n].fp8_transposed.data != nullptr) shared.tiles[n].put(quad, pack, codes[n]);
    }
  }

  __syncthreads();
#pragma unroll
  for (int n = 0; n < kStored; ++n) {
    const Target& target = targets.at[n];
    if (target.fp8_transposed.data != nullptr) shared.tiles[n].write(target.fp8_transposed, first_row, first_col);
    if (target.record_amax) record_amax(amaxes[n], seen[n], target.scale);
  }
#pragma unroll
  for (int n = 0; n < kOutputs; ++n) {
    const Tensor& tile_sums = targets.at[n].tile_sums;
    if ((kSummed >> n & 1U) != 0 && tile_sums.data != nullptr) write_tile_sums(sums[n], tile_sums, shared.sums);
  }
}

/// Runs a formula, which is built from `inputs`. `fast` says whether those suit the Fast access.
template <template <class> class FormulaOf, class Inputs>
void produce(const Queue& queue, const Inputs& inputs, bool fast, Targets<FormulaOf<Fast>::kOutputs> targets,
             const Extent& extent) {
  for (int n = 0; n < FormulaOf<Fast>::kOutputs; ++n) {
    const Target& target = targets.at[n];
    const bool whole_packs = reinterpret_cast<uintptr_t>(target.fp8.data) % kPack == 0 && target.fp8.cols % kPack == 0;
    const bool can_sum = !target.column_sums || (FormulaOf<Fast>::kSummed >> n & 1U) != 0;
    fast = fast && Fast::suits({target.plain}) && whole_packs && can_sum;
  }
  const dim3 grid = prepare_targets(targets.at, extent, queue);
  if (fast) {
    launch(queue, produce_tiles<FormulaOf<Fast>, Fast>, grid, FormulaOf<Fast>{{}, inputs}, targets, extent);
  } else {
    launch(queue, produce_tiles<FormulaOf<General>, General>, grid, FormulaOf<General>{{}, inputs}, targets, extent);
  }
  finish_targets(targets.at, queue);
}

}  // namespace octavo::cuda
