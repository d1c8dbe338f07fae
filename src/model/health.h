#pragma once

// How well FP8 holds a model's tensors. docs/guard.md defines the figures.

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

namespace octavo {

struct TensorHealth {
  std::string name;  ///< "layers.3.down.input"
  double amax = 0;
  double scale = 0;      ///< under block scaling, that of the block with the amax
  double saturated = 0;  ///< the share of its values that were cut off
  double flushed = 0;    ///< the share of those other than zero that became zero
  double underflow = 0;  ///< about what those below the normal range add to its relative error

  /// Many values may flush without harm, if they are small beside the rest.
  bool is_spoiled() const { return !std::isfinite(amax) || saturated > 0.25 || underflow > 0.25; }
};

struct LayerError {
  std::string name;  ///< "layers.3.attention", "layers.3.mlp" or "head"
  double error = 0;  ///< against BF16 on the same input: the mean over tokens of each one's relative error
};

struct Health {
  std::vector<TensorHealth> tensors;
  std::vector<LayerError> layers;
};

class Ranks;

/// Makes each figure the worst among the ranks, but for the scales.
void take_worst(Health& health, const Ranks& ranks);

/// Of either kind of name. Nothing for the head.
inline std::optional<int64_t> block_of(const std::string& name) {
  constexpr std::string_view kPrefix = "layers.";
  return name.starts_with(kPrefix) ? std::optional<int64_t>(std::strtoll(name.c_str() + kPrefix.size(), nullptr, 10))
                                   : std::nullopt;
}

inline bool is_gradient(const std::string& name) { return name.find(".grad") != std::string::npos; }

/// Of a scale's name, which for a gradient ends in its format.
inline std::string shown_name(const std::string& name) {
  return is_gradient(name) ? name.substr(0, name.rfind('.')) : name;
}

}  // namespace octavo
