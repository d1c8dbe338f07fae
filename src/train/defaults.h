#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>

namespace octavo {

enum class Start : uint8_t { random_weights, more_text, fine_tuning, lora, preferences, rewards };

/// What a run takes where the user says nothing.
struct Defaults {
  std::string_view name;
  double rate;                 ///< up to `largest_hidden_size`
  double largest_hidden_size;  ///< a wider model's rate falls
  double falloff;              ///< with this power of its hidden size
  int64_t warmup_parts;        ///< the warm-up is one in so many of the steps
  double epochs;
  double weight_decay;

  double rate_for(int64_t hidden_size) const {
    return std::min(rate, rate * std::pow(largest_hidden_size / static_cast<double>(hidden_size), falloff));
  }
  int64_t warmup_for(int64_t steps) const {
    return std::max(std::min<int64_t>(steps / warmup_parts, 100), std::min<int64_t>(steps / 100, 2000));
  }
};

constexpr Defaults defaults_for(Start start) {
  constexpr std::array kTable{
      Defaults{"random weights", 1e-3, 512, 0.5, 8, 1, 0.1},
      Defaults{"a trained model on plain text", 2e-5, 1, 0, 8, 1, 0.1},
      Defaults{"fine-tuning", 1e-4, 512, 1, 20, 3, 0},
      Defaults{"LoRA", 2e-4, 1, 0, 20, 3, 0},
      Defaults{"preferences", 5e-6, 512, 1, 10, 1, 0},
      Defaults{"rewards", 1e-5, 512, 1, 20, 1, 0},
  };
  return kTable.at(static_cast<size_t>(start));
}

}  // namespace octavo
