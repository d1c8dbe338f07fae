#pragma once

// How tokens are sampled. A new option is a field, a row of the table, and its arithmetic in the Sample kernels. The
// command line, the server and generation_config.json read the table.

#include <array>
#include <string_view>
#include <variant>

#include "core/tensor.h"

namespace octavo {

/// The penalties apply first, and then the rest in this order.
struct Sampling {
  float temperature = 0;  ///< 0 is greedy
  int32_t top_k = 0;      ///< 0 for no limit
  float top_p = 1;        ///< of what top_k leaves
  float min_p = 0;
  float repetition_penalty = 1;  ///< transformers': on the tokens of the prompt and the output
  float presence_penalty = 0;    ///< OpenAI's: on the tokens of the output
  float frequency_penalty = 0;
  uint64_t seed = 0;

  OCTAVO_PORTABLE bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }

  /// Of a token that the sequence holds, and its output `count` times.
  OCTAVO_PORTABLE float penalize(float logit, int32_t count) const {
    const float scaled = logit < 0 ? logit * repetition_penalty : logit / repetition_penalty;
    return count > 0 ? scaled - presence_penalty - frequency_penalty * static_cast<float>(count) : scaled;
  }
};

struct SamplingOption {
  /// A filter does nothing to greedy decoding.
  enum class Kind : uint8_t { temperature, filter, penalty };

  const char* name;
  std::variant<float Sampling::*, int32_t Sampling::*> field;
  Kind kind;
  double lowest;
  double highest;
  const char* help;

  bool is_count() const { return field.index() == 1; }
  double in(const Sampling& sampling) const {
    return std::visit([&](auto member) { return static_cast<double>(sampling.*member); }, field);
  }
};

inline constexpr auto kSamplingOptions = [] {
  using enum SamplingOption::Kind;
  return std::to_array<SamplingOption>({
      {"temperature", &Sampling::temperature, temperature, 0, 1e6, "0 is greedy; by default the model's, or else 0.7"},
      {"top_k", &Sampling::top_k, filter, 0, INT32_MAX, "Sample among this many likeliest tokens; 0 for all"},
      {"top_p", &Sampling::top_p, filter, 0, 1, "Sample among the likeliest tokens that hold this much probability"},
      {"min_p", &Sampling::min_p, filter, 0, 1,
       "Sample among the tokens with at least this share of the best's probability"},
      {"repetition_penalty", &Sampling::repetition_penalty, penalty, 1e-3, 1e3,
       "Above 1, makes the tokens of the prompt and the output less likely"},
      {"presence_penalty", &Sampling::presence_penalty, penalty, -1e3, 1e3,
       "Is taken off the logit of each token that is in the output"},
      {"frequency_penalty", &Sampling::frequency_penalty, penalty, -1e3, 1e3,
       "The same, for each time that it is there"},
  });
}();

}  // namespace octavo
