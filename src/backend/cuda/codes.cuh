#pragma once

// A pack to and from eight FP8 codes.

#include <cuda_fp8.h>

#include "backend/cuda/access.cuh"

namespace octavo::cuda {

// The intrinsics take and give 16 bits in a word of their own, which costs the conversions half as many instructions
// again.

template <__nv_fp8_interpretation_t kFormat>
__device__ uint32_t encode_four(float a, float b, float c, float d) {
  const uint16_t low = __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, kFormat);
  const uint16_t high = __nv_cvt_float2_to_fp8x2({c, d}, __NV_SATFINITE, kFormat);
  uint32_t word;
  asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(low), "h"(high));
  return word;
}

/// Of E4M3: the first two of a word's codes, or the others.
__device__ inline float2 decode_two(uint32_t word, int which) {
  uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  return __half22float2(__nv_cvt_fp8x2_to_halfraw2(halves[which], __NV_E4M3));
}

template <__nv_fp8_interpretation_t kFormat>
__device__ uint2 encode(Pack pack, float multiplier) {
#pragma unroll
  for (float& value : pack.values) value *= multiplier;
  return {encode_four<kFormat>(pack[0], pack[1], pack[2], pack[3]),
          encode_four<kFormat>(pack[4], pack[5], pack[6], pack[7])};
}

/// For Fast, the pack must be aligned.
template <class Access>
__device__ uint2 load_codes(const Tensor& fp8, int64_t row, int64_t col) {
  const uint8_t* source = address<uint8_t>(fp8, row, col);
  if (Access::kFast) return *reinterpret_cast<const uint2*>(source);
  uint2 codes{};
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (col + i < fp8.cols) (i < 4 ? codes.x : codes.y) |= uint32_t{source[i]} << (i % 4 * 8);
  }
  return codes;
}

/// Of E4M3.
__device__ inline Pack decode(uint2 codes, float inverse) {
  Pack pack;
#pragma unroll
  for (int i = 0; i < kPack / 2; ++i) {
    const float2 values = decode_two(i < 2 ? codes.x : codes.y, i % 2);
    pack[2 * i] = values.x * inverse;
    pack[2 * i + 1] = values.y * inverse;
  }
  return pack;
}

/// From four rows of four codes to four columns.
__device__ inline uint4 transpose_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  const uint32_t ab_low = __byte_perm(a, b, 0x5140);
  const uint32_t ab_high = __byte_perm(a, b, 0x7362);
  const uint32_t cd_low = __byte_perm(c, d, 0x5140);
  const uint32_t cd_high = __byte_perm(c, d, 0x7362);
  return {__byte_perm(ab_low, cd_low, 0x5410), __byte_perm(ab_low, cd_low, 0x7632),
          __byte_perm(ab_high, cd_high, 0x5410), __byte_perm(ab_high, cd_high, 0x7632)};
}

}  // namespace octavo::cuda
