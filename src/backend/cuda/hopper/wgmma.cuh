#pragma once

// A warp group's asynchronous products: 64 rows by 32 bytes of depth, summed in registers. Of each 8 columns, a lane
// holds two neighbours in row `lane / 4` of its warp's 16, and then the same two in the row 8 below.

#include "backend/cuda/hopper/ptx.cuh"

namespace octavo::cuda {

/// Where a product finds a swizzled operand in shared memory.
struct Operand {
  uint64_t bits;

  /// An operand that is read across its rows may be several tiles wide, which lie `panel_bytes` apart.
  __device__ static Operand at(const void* tile, uint32_t panel_bytes = 16) {
    const uint32_t low = (shared_address(tile) & 0x3ffffU) >> 4 | panel_bytes >> 4 << 16;
    return {low | uint64_t{kSwizzleAlignment >> 4} << 32 | uint64_t{1} << 62};
  }

  __device__ Operand plus(uint32_t bytes) const {
    return {(bits & ~uint64_t{0xffffffffU}) | (static_cast<uint32_t>(bits) + (bytes >> 4))};
  }
};

/// Whether an operand's depth runs along its tile's rows, or across them.
enum class Depth : uint8_t { along, across };

/// Keeps the compiler from moving its own use of these registers past the instructions around.
template <int kCount>
__device__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

__device__ inline void begin_products() { OCTAVO_HOPPER_ASM("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { OCTAVO_HOPPER_ASM("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Until no more than the last so many commits are still running.
template <int kRunning>
__device__ void wait_for_products() {
  OCTAVO_HOPPER_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
}

// clang-format off
#define OCTAVO_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define OCTAVO_NAMES_16 OCTAVO_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define OCTAVO_NAMES_32 OCTAVO_NAMES_16 ", " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OCTAVO_NAMES_48 OCTAVO_NAMES_32 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define OCTAVO_NAMES_64 OCTAVO_NAMES_48 ", " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define OCTAVO_NAMES_80 OCTAVO_NAMES_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define OCTAVO_NAMES_96 OCTAVO_NAMES_80 ", " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define OCTAVO_NAMES_112 OCTAVO_NAMES_96 ", " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define OCTAVO_NAMES_128 OCTAVO_NAMES_112 ", " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define OCTAVO_SUMS_4(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define OCTAVO_SUMS_8(at) OCTAVO_SUMS_4(at), OCTAVO_SUMS_4(at + 4)
#define OCTAVO_SUMS_16(at) OCTAVO_SUMS_8(at), OCTAVO_SUMS_8(at + 8)
#define OCTAVO_SUMS_32(at) OCTAVO_SUMS_16(at), OCTAVO_SUMS_16(at + 16)
#define OCTAVO_SUMS_48(at) OCTAVO_SUMS_32(at), OCTAVO_SUMS_16(at + 32)
#define OCTAVO_SUMS_64(at) OCTAVO_SUMS_32(at), OCTAVO_SUMS_32(at + 32)
#define OCTAVO_SUMS_80(at) OCTAVO_SUMS_64(at), OCTAVO_SUMS_16(at + 64)
#define OCTAVO_SUMS_96(at) OCTAVO_SUMS_64(at), OCTAVO_SUMS_32(at + 64)
#define OCTAVO_PRODUCT(adds, instruction) \
  "{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0; wgmma.mma_async.sync.aligned." instruction "; }"

/// 256 columns of FP8. `b` is E4M3.
template <DType kFormatOfA>
__device__ void multiply_fp8(float (&sums)[128], Operand a, Operand b, bool adds) {
  if constexpr (kFormatOfA == DType::e4m3) {
    OCTAVO_HOPPER_ASM(OCTAVO_PRODUCT("%130", "m64n256k32.f32.e4m3.e4m3 {" OCTAVO_NAMES_128 "}, %128, %129, adds, 1, 1")
                      : OCTAVO_SUMS_64(0), OCTAVO_SUMS_64(64) : "l"(a.bits), "l"(b.bits), "r"(int{adds}));
  } else {
    OCTAVO_HOPPER_ASM(OCTAVO_PRODUCT("%130", "m64n256k32.f32.e5m2.e4m3 {" OCTAVO_NAMES_128 "}, %128, %129, adds, 1, 1")
                      : OCTAVO_SUMS_64(0), OCTAVO_SUMS_64(64) : "l"(a.bits), "l"(b.bits), "r"(int{adds}));
  }
}

/// 256 columns of BF16.
template <Depth kOfB>
__device__ void multiply_bf16(float (&sums)[128], Operand a, Operand b, bool adds) {
  OCTAVO_HOPPER_ASM(
      OCTAVO_PRODUCT("%130", "m64n256k16.f32.bf16.bf16 {" OCTAVO_NAMES_128 "}, %128, %129, adds, 1, 1, 0, %131")
      : OCTAVO_SUMS_64(0), OCTAVO_SUMS_64(64)
      : "l"(a.bits), "l"(b.bits), "r"(int{adds}), "n"(static_cast<int>(kOfB)));
}

/// 64 columns of BF16.
template <Depth kBoth>
__device__ void multiply(float (&sums)[32], Operand a, Operand b, bool adds) {
  OCTAVO_HOPPER_ASM(OCTAVO_PRODUCT("%34", "m64n64k16.f32.bf16.bf16 {" OCTAVO_NAMES_32 "}, %32, %33, adds, 1, 1, %35, %35")
                    : OCTAVO_SUMS_32(0) : "l"(a.bits), "l"(b.bits), "r"(int{adds}), "n"(static_cast<int>(kBoth)));
}

#define OCTAVO_ADD(shape, count, operands, last) OCTAVO_HOPPER_ASM( \
    "wgmma.mma_async.sync.aligned.m64" shape " {" OCTAVO_NAMES_##count "}, " operands ", 1, 1, 1" last ";" \
    : OCTAVO_SUMS_##count(0) : "l"(a.bits), "l"(b.bits))
#define OCTAVO_ADD_EITHER(cols, count, operands) \
  if constexpr (kCount == count && kType == DType::e4m3) OCTAVO_ADD(cols "k32.f32.e4m3.e4m3", count, operands, ""); \
  if constexpr (kCount == count && kType == DType::bf16) OCTAVO_ADD(cols "k16.f32.bf16.bf16", count, operands, ", 0, 0")

/// Adds to 16 columns or a multiple of 32 up to 192, of E4M3 or BF16.
template <DType kType, int kCount>
__device__ void add_product(float (&sums)[kCount], Operand a, Operand b) {
  OCTAVO_ADD_EITHER("n16", 8, "%8, %9");
  OCTAVO_ADD_EITHER("n32", 16, "%16, %17");
  OCTAVO_ADD_EITHER("n64", 32, "%32, %33");
  OCTAVO_ADD_EITHER("n96", 48, "%48, %49");
  OCTAVO_ADD_EITHER("n128", 64, "%64, %65");
  OCTAVO_ADD_EITHER("n160", 80, "%80, %81");
  OCTAVO_ADD_EITHER("n192", 96, "%96, %97");
}

/// Adds to 128 columns, of E4M3 in `a` and E5M2 in `b`.
__device__ inline void add_mixed_product(float (&sums)[64], Operand a, Operand b) {
  OCTAVO_ADD("n128k32.f32.e4m3.e5m2", 64, "%64, %65", "");
}

/// Adds to 128 columns of BF16, with the depth of `a` across its rows.
template <Depth kOfB>
__device__ void add_product_across(float (&sums)[64], Operand a, Operand b) {
  if constexpr (kOfB == Depth::along) OCTAVO_ADD("n128k16.f32.bf16.bf16", 64, "%64, %65", ", 1, 0");
  if constexpr (kOfB == Depth::across) OCTAVO_ADD("n128k16.f32.bf16.bf16", 64, "%64, %65", ", 1, 1");
}

#define OCTAVO_FROM_REGISTERS_64(types) OCTAVO_HOPPER_ASM( \
    OCTAVO_PRODUCT("%37", "m64n64k16.f32." types " {" OCTAVO_NAMES_32 "}, {%32, %33, %34, %35}, %36, adds, 1, 1, %38") \
    : OCTAVO_SUMS_32(0) \
    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits), "r"(int{adds}), "n"(static_cast<int>(kOfB)))
#define OCTAVO_FROM_REGISTERS_128(types) OCTAVO_HOPPER_ASM( \
    OCTAVO_PRODUCT("%69", "m64n128k16.f32." types " {" OCTAVO_NAMES_64 "}, {%64, %65, %66, %67}, %68, adds, 1, 1, %70") \
    : OCTAVO_SUMS_64(0) \
    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits), "r"(int{adds}), "n"(static_cast<int>(kOfB)))
// clang-format on

/// 64 or 128 columns of BF16 or FP16, with `a` in registers, laid out like 16 columns of sums.
template <Depth kOfB, bool kFp16 = false, int kCount>
__device__ void multiply(float (&sums)[kCount], const uint32_t (&a)[4], Operand b, bool adds) {
  if constexpr (kCount == 32 && kFp16) {
    OCTAVO_FROM_REGISTERS_64("f16.f16");
  } else if constexpr (kCount == 32) {
    OCTAVO_FROM_REGISTERS_64("bf16.bf16");
  } else if constexpr (kFp16) {
    OCTAVO_FROM_REGISTERS_128("f16.f16");
  } else {
    OCTAVO_FROM_REGISTERS_128("bf16.bf16");
  }
}

}  // namespace octavo::cuda
