#pragma once

// Preferences from a model's own samples.

#include "train/objectives/rollouts.h"

namespace octavo {

struct PairSettings {
  RolloutSettings rollouts;
  double temperature = 1;
  std::optional<int64_t> prompts;
  int64_t seed = 0;
};

struct Pairs {
  std::string lines;  ///< of JSON
  int64_t prompts = 0;
  int64_t count = 0;
  int64_t unended = 0;  ///< samples
  double mean_reward = 0;
};

/// A prompt gives no pair if its samples that ended and are not empty all have one reward.
Pairs make_pairs(Engine& engine, const ModelFolder& folder, const Items& items, Reward& reward,
                 const PairSettings& settings);

}  // namespace octavo
