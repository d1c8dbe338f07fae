#pragma once

// GRPO's arithmetic.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace octavo {

/// Replaces the rewards of one prompt's samples with their advantages.
inline void to_advantages(std::span<double> rewards) {
  const auto [lowest, highest] = std::ranges::minmax(rewards);
  if (lowest == highest) return static_cast<void>(std::ranges::fill(rewards, 0));  // a mean may be off by its rounding
  const auto count = static_cast<double>(rewards.size());
  const double mean = std::accumulate(rewards.begin(), rewards.end(), 0.0) / count;
  double squares = 0;
  for (const double reward : rewards) squares += (reward - mean) * (reward - mean);
  for (double& reward : rewards) reward = (reward - mean) / (std::sqrt(squares / (count - 1)) + 1e-4);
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
