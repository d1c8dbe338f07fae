#pragma once

// The small things of a linear layer that ranks split. They are stored whole, so each rank reads its share of them, and
// the sum of all ranks' gradients is the whole one's.

#include "model/placement.h"
#include "nn/lora.h"

namespace octavo {

Lora split_adapter(Lora whole, const Placement& placement, const Parameter& matrix, Seat seat);

/// As they lie in one rank's share of the matrix.
std::vector<StoredWeight> split_parts(std::span<const StoredWeight> parts, int64_t ranks);

/// The bias of a fused layer, whose share is not in one piece.
class SplitBias {
 public:
  SplitBias(Arena& arena, const Tensor& whole, const Tensor& whole_grad,
            std::vector<std::pair<int64_t, int64_t>> ranges);

  const Tensor& values() const { return values_; }
  const Tensor& grad() const { return grad_; }

  void refresh(const Context& context) const;
  /// Moves the gradient to its places in the whole one, which must be zero there.
  void hand_in_grad(const Context& context) const;

 private:
  Tensor whole_;
  Tensor whole_grad_;
  std::vector<std::pair<int64_t, int64_t>> ranges_;
  Tensor values_;
  Tensor grad_;
};

}  // namespace octavo
