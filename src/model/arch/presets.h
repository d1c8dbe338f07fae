#pragma once

#include <string_view>
#include <vector>

#include "model/arch/config.h"

namespace octavo {

/// A named model with the batch that it usually trains on.
struct Preset {
  std::string name;
  ModelConfig config;
  int64_t sequence = 0;
  int64_t rows = 0;
  int64_t accumulate = 1;
  bool fixed_vocabulary = false;  ///< the size is part of the shape, however few tokens the tokenizer has
};

/// Those whose vocabulary follows the data come first, from the smallest up.
const std::vector<Preset>& presets();

/// Null if there is none.
const Preset* find_preset(std::string_view name);

/// "tiny, small, ..."
std::string preset_names();

}  // namespace octavo
