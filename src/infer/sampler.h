#pragma once

#include <cstdint>
#include <span>

namespace octavo {

struct Sampling {
  double temperature = 0.7;  ///< 0 is greedy
  int64_t top_k = 0;         ///< 0 for no limit
  double top_p = 1;
  int64_t seed = 0;
};

struct Choice {
  int32_t id = 0;
  double log_probability = 0;  ///< the model's own, before the temperature and the limits
};

/// `draw` numbers the tokens of one generation. The same seed and draw give the same choice.
Choice sample(std::span<const float> logits, const Sampling& sampling, int64_t draw);

}  // namespace octavo
