#pragma once

// Muon's update of a layer's matrices, in its three steps, and the guard on attention scores that goes with it. It is
// torch.optim.Muon with Nesterov momentum and `match_rms_adamw`.

#include <algorithm>
#include <vector>

#include "ops/optimizer.h"

namespace octavo {

/// Adds the clipped gradient to the momentum, and replaces the gradient with Nesterov's direction. The buffers are
/// flat, and all FP32 or all BF16. A skipped step leaves the momentum as it is, and the direction zero.
struct MuonMomentum {
  float beta = 0;
  const StepControl* control = nullptr;
  Tensor grads;
  Tensor momentum;

  void check() const;
};

/// Five Newton-Schulz iterations bring each matrix's singular values near to 1. It is then multiplied by `factor_for`.
struct Orthogonalize {
  static constexpr int kIterations = 5;
  /// An iteration turns each singular value x into a x + b x³ + c x⁵.
  static constexpr float kA = 3.4445F;
  static constexpr float kB = -4.775F;
  static constexpr float kC = 2.0315F;
  static constexpr float kLeastNorm = 1e-7F;

  std::vector<Tensor> matrices;  ///< changed in place

  /// Gives the elements the size of AdamW's usual update, so that the two can share a rate and a weight decay.
  static float factor_for(const Tensor& matrix) {
    return 0.2F * sqrtf(static_cast<float>(std::max(matrix.rows, matrix.cols)));
  }
  void check() const;
};

/// Decays the weights and moves them against the direction, which it zeroes. Flat, and rounded as in AdamW.
struct MuonUpdate {
  float weight_decay = 0;
  const StepControl* control = nullptr;
  Tensor weights;
  Tensor direction;

  void check() const;
};

/// QK-clip. Where a head's peak is over the limit, its queries are scaled by limit / peak, and so are its scores.
struct ClipScores {
  Tensor peaks;  ///< FP32 [1, query heads], as CausalAttentionBackward gives them
  float limit = 0;
  int64_t head_size = 0;
  const StepControl* control = nullptr;
  Tensor queries;           ///< rows of the projection's weight, or of its bias as one column
  int64_t first_query = 0;  ///< which the first row is

  OCTAVO_PORTABLE float factor_of(int64_t row) const {
    const float peak = static_cast<const float*>(peaks.data)[(first_query + row) / head_size];
    return control->skipped == 0 && peak > limit ? limit / peak : 1.0F;
  }
  void check() const;
};

namespace muon {

OCTAVO_PORTABLE float widened(float value) { return value; }
OCTAVO_PORTABLE float widened(uint16_t value) { return from_bf16(value); }
OCTAVO_PORTABLE void store(float value, float& to, uint64_t /*random*/) { to = value; }
OCTAVO_PORTABLE void store(float value, uint16_t& to, uint64_t random) {
  to = to_bf16_stochastic(value, static_cast<uint32_t>(random));
}

}  // namespace muon

/// The arithmetic of those flat ops for one element: `used` is the gradient or the direction, and `kept` the other.
template <class Stored>
OCTAVO_PORTABLE void apply(const MuonMomentum& op, const StepControl& step, int64_t index, Stored& used, Stored& kept) {
  const float grad = muon::widened(used) * step.clip_factor;
  const float momentum = grad + op.beta * (muon::widened(kept) - grad);
  const uint64_t random = random_bits(step.rounding_key, index);
  muon::store(momentum, kept, random >> 16);
  muon::store(grad + op.beta * (momentum - grad), used, random >> 32);
}

template <class Stored>
OCTAVO_PORTABLE void apply(const MuonUpdate& op, const StepControl& step, int64_t index, Stored& used, Stored& kept) {
  const float weight = muon::widened(kept);
  muon::store(weight - step.learning_rate * (op.weight_decay * weight + muon::widened(used)), kept,
              random_bits(step.rounding_key, index));
  used = 0;
}

}  // namespace octavo
