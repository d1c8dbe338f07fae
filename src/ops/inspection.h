#pragma once

// What the health figures are measured with.

#include <cmath>

#include "core/tensor.h"

namespace octavo {

/// counts[m] += how many codes of x are m, with their signs dropped. The padding is left out.
struct CountCodes {
  static constexpr int kMagnitudes = 128;

  Tensor x;  ///< FP8, from Arena::matrix
  uint64_t* counts = nullptr;

  void check() const;
};

/// errors[i] = ‖x[i] − reference[i]‖ / ‖reference[i]‖, cut off at 1. That is also the error of a row that is not
/// finite.
struct RowErrors {
  Tensor x;
  Tensor reference;
  Tensor errors;  ///< FP32 [1, rows]

  void check() const;
};

/// out = the real values of an E4M3 matrix
struct Widen {
  ScaledTensor x;
  Tensor out;

  void check() const;
};

/// From the two sums of squares.
OCTAVO_PORTABLE float row_error(float difference, float reference) {
  if (difference == 0) return 0;
  return difference < reference && is_finite(reference) ? sqrtf(difference / reference) : 1;
}

}  // namespace octavo
