#pragma once

// Users pick linear layers by the names that the model's family gives them.

#include <span>

#include "model/arch/parameters.h"

namespace octavo {

/// "model.layers.3.mlp.down_proj"
std::string module_of(const StoredWeight& weight);
/// "down_proj"
std::string kind_of(const StoredWeight& weight);

/// Whether a pattern is a run of whole parts of the module's name, as "3", "mlp" and "3.mlp.down_proj" are.
bool is_picked(const StoredWeight& weight, std::span<const std::string> patterns);
/// Whether any of its parts is.
bool is_picked(const Parameter& weight, std::span<const std::string> patterns);

/// Refuses, in the name of `flag`, a pattern that picks no linear layer of any block.
void check_patterns(const ParameterLayout& layout, std::span<const std::string> patterns, std::string_view flag);

}  // namespace octavo
