#pragma once

#include "ops/layouts.h"

namespace octavo {

/// losses[i] = −log softmax(logits[i])[targets[i]]
struct CrossEntropy {
  Tensor logits;
  Tensor targets;   ///< int32 [1, rows]
  Tensor losses;    ///< written: FP32 [1, rows]
  Tensor log_sums;  ///< written: FP32 [1, rows]

  void check() const;
};

/// out = the gradient of Σ coefficients[i] × losses[i]. It is an op apart, so that coefficients may depend on losses.
struct CrossEntropyBackward {
  Tensor logits;
  Tensor targets;
  Tensor log_sums;
  Tensor coefficients;  ///< FP32 [1, rows]
  Layouts out;
  const int32_t* live_rows = nullptr;

  void check() const;
};

/// *total += Σ a[i] × b[i], in a fixed order.
struct Dot {
  Tensor a;  ///< [1, size]
  Tensor b;  ///< may be `a` itself
  float* total = nullptr;

  void check() const;
};

}  // namespace octavo
