#pragma once

#include "core/random.h"
#include "ops/layouts.h"

namespace octavo {

/// Which elements of one matrix are dropped. The backward pass computes it again, so no mask is kept.
struct Mask {
  static constexpr int kPerWord = 4;  ///< neighbours that share one random word

  float share = 0;                ///< below 1; 0 for none
  const uint32_t* key = nullptr;  ///< on the device
  uint32_t site = 0;              ///< numbers the matrices that share a key

  explicit operator bool() const { return share > 0; }
  Mask at(uint32_t part) const { return {share, key, 2 * site + part}; }

  OCTAVO_PORTABLE uint64_t bits(int64_t row, int64_t col) const {
    if (share == 0) return 0;
    return random_bits(random_bits(*key, site),
                       static_cast<uint64_t>(row) << 32 | static_cast<uint64_t>(col / kPerWord));
  }

  OCTAVO_PORTABLE float factor(uint64_t word, int64_t col) const {
    return static_cast<float>(word >> col % kPerWord * 16 & 0xffff) < share * 0x1p16F ? 0 : 1 / (1 - share);
  }
};

/// out = addend + x, less what the mask drops and scaled up to keep its mean. It is its own backward pass.
struct Dropout {
  Tensor x;
  Tensor addend;  ///< optional
  Mask mask;
  Layouts out;
  const int32_t* live_rows = nullptr;

  void check() const;
};

}  // namespace octavo
