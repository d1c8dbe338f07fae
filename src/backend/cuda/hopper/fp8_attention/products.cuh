#pragma once

// The 8-bit products of attention. `b` is INT8 or E4M3.

#include <cuda_fp16.h>

#include <concepts>

#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda::attention {

template <std::integral Word, int kCount>
__device__ void pin(Word (&sums)[kCount]) {
#pragma unroll
  for (Word& sum : sums) asm volatile("" : "+r"(sum)::"memory");
}
using cuda::pin;

/// It saturates. In two instructions, the second of which merges.
__device__ inline uint32_t round_to_e5m2(__half2 low, __half2 high) {
  uint32_t codes = 0;
  OCTAVO_HOPPER_ASM(
      "{ .reg .b16 low, high; cvt.rn.satfinite.e5m2x2.f16x2 low, %1; cvt.rn.satfinite.e5m2x2.f16x2 high, %2;"
      "mov.b32 %0, {low, high}; }"
      : "=r"(codes)
      : "r"(reinterpret_cast<const uint32_t&>(low)), "r"(reinterpret_cast<const uint32_t&>(high)));
  return codes;
}

// clang-format off
#define OCTAVO_WHOLES_4(at) "+r"(sums[at]), "+r"(sums[at + 1]), "+r"(sums[at + 2]), "+r"(sums[at + 3])
#define OCTAVO_WHOLES_16(at) \
  OCTAVO_WHOLES_4(at), OCTAVO_WHOLES_4(at + 4), OCTAVO_WHOLES_4(at + 8), OCTAVO_WHOLES_4(at + 12)
#define OCTAVO_WHOLES_32(at) OCTAVO_WHOLES_16(at), OCTAVO_WHOLES_16(at + 16)

/// 64 or 128 columns of INT8.
template <int kCount>
__device__ void multiply_int8(int (&sums)[kCount], Operand a, Operand b, bool adds) {
  if constexpr (kCount == 32) {
    OCTAVO_HOPPER_ASM(OCTAVO_PRODUCT("%34", "m64n64k32.s32.s8.s8 {" OCTAVO_NAMES_32 "}, %32, %33, adds")
                      : OCTAVO_WHOLES_32(0) : "l"(a.bits), "l"(b.bits), "r"(int{adds}));
  } else {
    OCTAVO_HOPPER_ASM(OCTAVO_PRODUCT("%66", "m64n128k32.s32.s8.s8 {" OCTAVO_NAMES_64 "}, %64, %65, adds")
                      : OCTAVO_WHOLES_32(0), OCTAVO_WHOLES_32(32) : "l"(a.bits), "l"(b.bits), "r"(int{adds}));
  }
}

/// 64 columns, with `a` in E5M2.
__device__ inline void multiply_e5m2(float (&sums)[32], Operand a, Operand b, bool adds) {
  OCTAVO_HOPPER_ASM(OCTAVO_PRODUCT("%34", "m64n64k32.f32.e5m2.e4m3 {" OCTAVO_NAMES_32 "}, %32, %33, adds, 1, 1")
                    : OCTAVO_SUMS_32(0) : "l"(a.bits), "l"(b.bits), "r"(int{adds}));
}

/// 64 columns of E4M3, summed in pairs of FP16.
__device__ inline void multiply_e4m3(uint32_t (&sums)[16], Operand a, Operand b, bool adds) {
  OCTAVO_HOPPER_ASM(OCTAVO_PRODUCT("%18", "m64n64k32.f16.e4m3.e4m3 {" OCTAVO_NAMES_16 "}, %16, %17, adds, 1, 1")
                    : OCTAVO_WHOLES_16(0) : "l"(a.bits), "l"(b.bits), "r"(int{adds}));
}

#define OCTAVO_HELD_CODES(adds, instruction, ...) OCTAVO_HOPPER_ASM( \
    OCTAVO_PRODUCT(adds, instruction ", adds, 1, 1") \
    : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits), "r"(int{is_added}))

/// With `a` in registers: E5M2 for 64 or 128 columns, and E4M3 for 72 or 136. Each word of `a` holds a lane's sums of
/// 16 columns in one of its rows, so `b` must have its tokens at their `place_for_lanes`.
template <int kCount>
__device__ void multiply_held(float (&sums)[kCount], const uint32_t (&a)[4], Operand b, bool is_added) {
  if constexpr (kCount == 32) {
    OCTAVO_HELD_CODES("%37", "m64n64k32.f32.e5m2.e4m3 {" OCTAVO_NAMES_32 "}, {%32, %33, %34, %35}, %36",
                      OCTAVO_SUMS_32(0));
  } else if constexpr (kCount == 64) {
    OCTAVO_HELD_CODES("%69", "m64n128k32.f32.e5m2.e4m3 {" OCTAVO_NAMES_64 "}, {%64, %65, %66, %67}, %68",
                      OCTAVO_SUMS_64(0));
  } else if constexpr (kCount == 36) {
    OCTAVO_HELD_CODES("%41",
                      "m64n72k32.f32.e4m3.e4m3 {" OCTAVO_NAMES_32 ", %32, %33, %34, %35}, {%36, %37, %38, %39}, %40",
                      OCTAVO_SUMS_32(0), OCTAVO_SUMS_4(32));
  } else {
    OCTAVO_HELD_CODES("%73",
                      "m64n136k32.f32.e4m3.e4m3 {" OCTAVO_NAMES_64 ", %64, %65, %66, %67}, {%68, %69, %70, %71}, %72",
                      OCTAVO_SUMS_64(0), OCTAVO_SUMS_4(64));
  }
}
// clang-format on

}  // namespace octavo::cuda::attention
