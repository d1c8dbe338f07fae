#include "data/batches/shuffle.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/random.h"

namespace octavo {
namespace {

// A Feistel network on very few bits reaches only some orders, and those unevenly. On these, with this many rounds,
// the bias is too small to measure.
constexpr int kMinHalfBits = 3;
constexpr uint64_t kRounds = 12;

int half_bits_for(int64_t size) {
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(size, 1) - 1)));
  return std::max(kMinHalfBits, (bits + 1) / 2);
}

}  // namespace

Permutation::Permutation(int64_t size, uint64_t key) : size_(size), key_(key), half_bits_(half_bits_for(size)) {}

int64_t Permutation::operator()(int64_t index) const {
  if (index < 0 || index >= size_) fail("index {} is outside a permutation of {}", index, size_);
  // The network permutes a power of four. Following its cycle until it comes back in range permutes the range.
  auto value = static_cast<uint64_t>(index);
  do {
    value = scramble(value);
  } while (value >= static_cast<uint64_t>(size_));
  return static_cast<int64_t>(value);
}

uint64_t Permutation::scramble(uint64_t value) const {
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  uint64_t left = value >> half_bits_;
  uint64_t right = value & mask;
  for (uint64_t round = 0; round < kRounds; ++round) {
    // With exclusive or in place of the sum, only even permutations could come out.
    left = (left + random_bits(random_bits(key_, round), right)) & mask;
    std::swap(left, right);
  }
  return left << half_bits_ | right;
}

}  // namespace octavo
