#pragma once

#include <deque>

#include "train/step/pass.h"

namespace octavo {

/// Passes with room for more and fewer tokens, in the same memory. A GEMM takes as long for padding as for tokens, so
/// a micro-batch that is far from full runs in a smaller one.
class PassSizes {
 public:
  /// Has only one unless `has_smaller`.
  PassSizes(const Model& model, const BatchShape& shape, bool has_smaller, RecomputePlan recompute, Memory& memory,
            const TrainingAids& aids);

  const std::deque<Pass>& all() const { return passes_; }
  const Pass& largest() const { return passes_.front(); }
  /// The smallest that holds the batch of every rank. All must ask together, since a pass's graphs hold collectives.
  const Pass& fitting(const Batch& batch) const;

 private:
  std::deque<Pass> passes_;  ///< the largest first
};

}  // namespace octavo
