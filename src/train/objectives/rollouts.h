#pragma once

#include "infer/engine.h"
#include "train/objectives/settings.h"

namespace octavo {

/// One answer that a model gave.
struct Rollout {
  const Item* item = nullptr;
  std::vector<Token> tokens;  ///< with the end token, if it came to one
  std::string text;
  double reward = 0;
  bool has_ended = false;
  std::string written;  ///< as in an Attempt
};

class OutputNotFinite : public Error {
 public:
  using Error::Error;
};

struct Sampler {
  Tokenizer tokenizer;
  std::vector<int32_t> end_tokens;
  int64_t max_tokens = 0;
  int64_t samples = 1;
  double temperature = 0;

  /// Answers each item in turn so many times. An answer depends on `key`, and on its place.
  std::vector<Rollout> run(Engine& engine, std::span<const Item* const> items, uint64_t key) const;
};

/// Fills in their rewards.
void judge(std::span<Rollout> rollouts, Reward& reward);

}  // namespace octavo
