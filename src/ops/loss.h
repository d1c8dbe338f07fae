#pragma once

#include <cmath>

#include "ops/layouts.h"
#include "ops/soft_cap.h"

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
  Tensor targets;  ///< negative where the target is not among these logits
  Tensor log_sums;
  Tensor coefficients;  ///< FP32 [1, rows]
  Layouts out;
  const int32_t* live_rows = nullptr;
  float cap = 0;  ///< that SoftCap has applied to the logits; `out` is the gradient from before it

  void check() const;
};

/// CrossEntropy and CrossEntropyBackward in one, in place, and up to a factor for each row: afterwards the gradient is
/// logits[i] × factors[i]. That leaves a kernel free not to know the softmax's denominator when it writes a row.
struct CrossEntropyWithGrad {
  Tensor logits;
  Tensor targets;
  Tensor coefficients;
  Tensor losses;   ///< written
  Tensor factors;  ///< written: FP32 [1, rows]

  void check() const;
};

/// Makes the cross-entropy over a vocabulary from those over each rank's share of it. All but `shares` are [1, count].
struct MergeLosses {
  Tensor shares;   ///< FP32 [2 × ranks, count]: each rank's losses, and then its log sums
  Tensor owners;   ///< int32: the rank that has each target
  Tensor targets;  ///< int32: within that rank's share
  int32_t rank = 0;
  Tensor losses;       ///< written: FP32
  Tensor log_sums;     ///< written: FP32
  Tensor own_targets;  ///< written: int32, for CrossEntropyBackward

  void check() const;
};

OCTAVO_PORTABLE void merge_loss(const MergeLosses& op, int64_t index) {
  const float* shares = static_cast<const float*>(op.shares.data) + index;
  const int64_t stride = op.shares.stride;
  float highest = shares[stride];
  for (int64_t row = 3; row < op.shares.rows; row += 2) highest = fmaxf(highest, shares[row * stride]);
  float total = 0;
  for (int64_t row = 1; row < op.shares.rows; row += 2) total += expf(shares[row * stride] - highest);
  const float log_sum = highest + logf(total);
  const int64_t owner = static_cast<const int32_t*>(op.owners.data)[index];
  static_cast<float*>(op.log_sums.data)[index] = log_sum;
  static_cast<float*>(op.losses.data)[index] =
      shares[2 * owner * stride] + (log_sum - shares[(2 * owner + 1) * stride]);
  static_cast<int32_t*>(op.own_targets.data)[index] =
      owner == op.rank ? static_cast<const int32_t*>(op.targets.data)[index] : -1;
}

/// *total += Σ a[i] × b[i], in a fixed order.
struct Dot {
  Tensor a;  ///< [1, size]
  Tensor b;  ///< may be `a` itself
  float* total = nullptr;

  void check() const;
};

}  // namespace octavo
