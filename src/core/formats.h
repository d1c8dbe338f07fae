#pragma once

// One value at a time to and from the narrow formats. All of it is free of branches, so that loops vectorize.

#include <algorithm>
#include <cstdint>

#include "core/portable.h"

namespace octavo {

OCTAVO_PORTABLE float from_bf16(uint16_t bits) { return float_from_bits(uint32_t{bits} << 16); }

/// Rounds to nearest even. NaN stays NaN.
OCTAVO_PORTABLE uint16_t to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  const uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  return static_cast<uint16_t>((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fffU : rounded);
}

/// Rounds away from zero with a chance equal to the fraction dropped, given 16 random bits.
OCTAVO_PORTABLE uint16_t to_bf16_stochastic(float value, uint32_t random) {
  const uint32_t bits = bits_of(value);
  return is_finite(value) ? static_cast<uint16_t>((bits + (random & 0xffffU)) >> 16) : to_bf16(value);
}

inline float from_f16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t normal = (magnitude << 13) + ((127U - 15U) << 23);
  const uint32_t finite = magnitude < 0x400U ? bits_of(static_cast<float>(magnitude) * 0x1p-24F) : normal;
  return float_from_bits((magnitude >= 0x7c00U ? normal | 0x7f800000U : finite) | (uint32_t{bits} >> 15 << 31));
}

template <int kMantissaBits, uint32_t kBias, uint32_t kLargestCode>
struct Fp8Format {
  static constexpr int kDroppedBits = 23 - kMantissaBits;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1U << 23);
  static constexpr uint32_t kLargest = kRebias + (kLargestCode << kDroppedBits);

  /// Rounds to nearest even and saturates, infinities included. NaN stays NaN.
  static uint8_t encode(float value) {
    const uint32_t bits = bits_of(value);
    const uint32_t magnitude = bits & 0x7fffffffU;
    const uint32_t clamped = magnitude < kLargest ? magnitude : kLargest;
    const uint32_t odd = (clamped >> kDroppedBits) & 1U;
    const uint32_t normal = (clamped - kRebias + (1U << (kDroppedBits - 1)) - 1U + odd) >> kDroppedBits;
    // The last bit of this float is worth one subnormal step, so adding it makes the processor do the rounding.
    constexpr uint32_t kAligner = kSmallestNormal + (uint32_t{kDroppedBits} << 23);
    const uint32_t subnormal = bits_of(float_from_bits(clamped) + float_from_bits(kAligner)) - kAligner;
    const uint32_t code = (clamped < kSmallestNormal ? subnormal : normal) | (bits >> 31 << 7);
    return static_cast<uint8_t>(magnitude > 0x7f800000U ? 0x7fU : code);
  }

  static float decode(uint8_t code) {
    const uint32_t magnitude = code & 0x7fU;
    const float step = float_from_bits(kSmallestNormal - (uint32_t{kMantissaBits} << 23));
    const uint32_t subnormal = bits_of(static_cast<float>(static_cast<int32_t>(magnitude)) * step);
    const uint32_t finite = magnitude < (1U << kMantissaBits) ? subnormal : kRebias + (magnitude << kDroppedBits);
    const uint32_t special = magnitude == 0x7cU ? 0x7f800000U : 0x7fc00000U;  // only E5M2 has infinities
    return float_from_bits((magnitude > kLargestCode ? special : finite) | (uint32_t{code} >> 7 << 31));
  }
};

using E4M3 = Fp8Format<3, 7, 0x7e>;
using E5M2 = Fp8Format<2, 15, 0x7b>;

}  // namespace octavo
