#pragma once

#include "backend/cuda/producers/tile.cuh"

namespace octavo::cuda {

/// Unlike fmaxf, keeps NaN.
__device__ inline float sticky_max(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// The cast would saturate an infinity, so this makes it NaN. A finite value saturates even if its product overflows.
__device__ inline Pack scaled_for_cast(Pack values, float multiplier) {
#pragma unroll
  for (int i = 0; i < kPack; ++i) values[i] = fmaf(values[i], multiplier, values[i] * 0.0F);
  return values;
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
    put_square(column, transpose_bytes(rows[0].x, rows[1].x, rows[2].x, rows[3].x));
    put_square(column + 4 * kQuadsDown, transpose_bytes(rows[0].y, rows[1].y, rows[2].y, rows[3].y));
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
  __device__ static void put_square(uint32_t* column, const uint4& columns) {
    column[0] = columns.x;
    column[kQuadsDown] = columns.y;
    column[2 * kQuadsDown] = columns.z;
    column[3 * kQuadsDown] = columns.w;
  }

  uint32_t words_[kTile][kQuadsDown];
};

/// `seen` is an earlier reading of the amax. Most warps do not beat it, and skip the atomic.
__device__ inline void record_amax(float amax, float seen, Scale* scale) {
  const uint32_t bits = __reduce_max_sync(kAllLanes, __float_as_uint(amax) & 0x7fffffffU);
  if (lane() == 0 && bits > __float_as_uint(seen)) atomicMax(reinterpret_cast<uint32_t*>(&scale->amax), bits);
}

/// Casts one output of a producer with the scale that its tensor already has, and records the amax.
template <class Access>
class TensorSink {
 public:
  using Shared = TransposedTile;

  __device__ void begin(const Target& target) {
    multiplier_ = target.scale != nullptr ? target.scale->multiplier : 1.0F;
    seen_ = target.scale != nullptr ? target.scale->amax : 0.0F;
  }

  __device__ void take(const Target& target, Shared& /*tile*/, int quad, int r, int pack, const Pack& values) {
    if (target.scale == nullptr) return;
#pragma unroll
    for (int i = 0; i < kPack; ++i) amax_ = sticky_max(amax_, fabsf(values[i]));
    const Pack scaled = scaled_for_cast(values, multiplier_);
    codes_[r] = target.format == DType::e5m2 ? encode<__NV_E5M2>(scaled, 1) : encode<__NV_E4M3>(scaled, 1);
    store_codes<Access>(target.fp8, int64_t{block_y()} * kTile + quad * kQuad + r,
                        int64_t{blockIdx.x} * kTile + pack * kPack, codes_[r]);
  }

  __device__ void end_quad(const Target& target, Shared& tile, int quad, int pack) const {
    if (target.fp8_transposed.data != nullptr) tile.put(quad, pack, codes_);
  }

  __device__ void finish(const Target& target, const Shared& tile) const {
    if (target.fp8_transposed.data != nullptr) {
      tile.write(target.fp8_transposed, int64_t{block_y()} * kTile, int64_t{blockIdx.x} * kTile);
    }
    if (target.record_amax) record_amax(amax_, seen_, target.scale);
  }

 private:
  float multiplier_;
  float seen_;
  float amax_ = 0;
  uint2 codes_[kQuad];
};

}  // namespace octavo::cuda
