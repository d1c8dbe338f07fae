#pragma once

// How well FP8 holds a model's tensors. docs/guard.md defines the figures.

#include <cmath>
#include <string>
#include <vector>

#include "model/arch/tensor_names.h"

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

}  // namespace octavo
