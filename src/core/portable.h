#pragma once

#include <cstdint>

// Marks arithmetic that both back ends compile, so that they cannot drift apart.
#ifdef __CUDACC__
#define OCTAVO_PORTABLE __host__ __device__ __forceinline__
#else
#define OCTAVO_PORTABLE inline
#endif

namespace octavo {

OCTAVO_PORTABLE constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
OCTAVO_PORTABLE constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

OCTAVO_PORTABLE uint32_t bits_of(float value) {
#ifdef __CUDA_ARCH__
  return __float_as_uint(value);
#else
  return __builtin_bit_cast(uint32_t, value);
#endif
}

OCTAVO_PORTABLE float float_from_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return __builtin_bit_cast(float, bits);
#endif
}

OCTAVO_PORTABLE bool is_finite(float value) { return (bits_of(value) & 0x7f800000U) != 0x7f800000U; }

}  // namespace octavo
