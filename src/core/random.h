#pragma once

// Random numbers are a function of a key and a counter. There is no state to save beyond the seed and the step,
// and the result does not depend on threads or devices.

#include <cmath>
#include <cstdint>

#include "core/portable.h"

namespace octavo {

constexpr uint64_t kRandomStride = 0x9e3779b97f4a7c15ULL;

/// The `counter`th output of SplitMix64 started at `key`. Also derives one key from another.
OCTAVO_PORTABLE constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * kRandomStride;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

/// The key whose outputs are those of `key` from the `count`th on.
constexpr uint64_t key_after(uint64_t key, uint64_t count) { return key + count * kRandomStride; }

/// What a run uses random numbers for. The values are part of what makes a seed repeat its run.
enum class RandomUse : uint8_t {
  weights = 0,
  data_order = 1,
  rounding = 2,
  sampling = 3,
  benchmark = 4,
  adapters = 5,
  dropout = 6
};

constexpr uint64_t random_key(uint64_t seed, RandomUse use) {
  return random_bits(random_bits(seed, 0), static_cast<uint64_t>(use));
}

/// Mean 0 and deviation 1, by Box and Muller.
OCTAVO_PORTABLE float random_normal(uint64_t key, uint64_t counter) {
  const uint64_t bits = random_bits(key, counter);
  const float radius = static_cast<float>((bits >> 40) + 1) * 0x1p-24F;
  const float turn = static_cast<float>(bits & 0xffffffU) * 0x1p-24F;
  return sqrtf(-2.0F * logf(radius)) * cosf(6.2831853F * turn);
}

}  // namespace octavo
