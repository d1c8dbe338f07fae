#pragma once

// GRPO's arithmetic.

#include <algorithm>
#include <cmath>
#include <span>

#include "core/statistics.h"

namespace octavo {

/// Replaces the rewards of one prompt's samples with their advantages.
inline void to_advantages(std::span<double> rewards) {
  const auto [lowest, highest] = std::ranges::minmax(rewards);
  if (lowest == highest) return static_cast<void>(std::ranges::fill(rewards, 0));  // a mean may be off by its rounding
  const double mean = mean_of(rewards);
  const double deviation = deviation_of(rewards);
  for (double& reward : rewards) reward = (reward - mean) / (deviation + 1e-4);
}

/// One token's part of the loss.
struct PolicyTerm {
  struct LogProbabilities {
    double now;
    double old;      ///< the trainer's, at the weights that sampled the token
    double sampled;  ///< the engine's
  };

  PolicyTerm(const LogProbabilities& token, double advantage, double clip, double cap) {
    const double weight = std::min(std::exp(token.old - token.sampled), cap);
    const double ratio = std::exp(token.now - token.old);
    is_clipped = advantage > 0 ? ratio > 1 + clip : advantage < 0 && ratio < 1 - clip;
    loss = -weight * advantage * (is_clipped ? std::clamp(ratio, 1 - clip, 1 + clip) : ratio);
  }

  /// In `now`.
  double gradient() const { return is_clipped ? 0 : loss; }

  double loss;
  bool is_clipped;
};

}  // namespace octavo
