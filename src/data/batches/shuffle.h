#pragma once

#include <cstdint>

namespace octavo {

/// A shuffled order of [0, size) that needs no table, so that a checkpoint holds only a position in it.
/// A resumed run relies on these values: they must never change.
class Permutation {
 public:
  Permutation(int64_t size, uint64_t key);

  int64_t operator()(int64_t index) const;

 private:
  uint64_t scramble(uint64_t value) const;

  int64_t size_;
  uint64_t key_;
  int half_bits_;
};

}  // namespace octavo
