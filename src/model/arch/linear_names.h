#pragma once

#include <map>
#include <span>

#include "model/arch/family.h"

namespace octavo {

/// The names that a model's family gives to its linear layers, by which users pick some.
class LinearNames {
 public:
  explicit LinearNames(const ModelConfig& config);

  /// The stored tensors that a weight fuses, in the order of its outputs.
  const std::vector<StoredWeight>& parts_of(const std::string& parameter) const { return parts_.at(parameter); }

  /// Refuses, in the name of `flag`, a pattern that picks no linear layer of any block.
  void check(std::span<const std::string> patterns, std::string_view flag) const;

 private:
  std::map<std::string, std::vector<StoredWeight>> parts_;
};

/// "model.layers.3.mlp.down_proj"
std::string module_of(const StoredWeight& weight);

/// Whether a pattern is a run of whole parts of the module's name, as "3", "mlp" and "3.mlp.down_proj" are.
bool is_picked(const StoredWeight& weight, std::span<const std::string> patterns);

}  // namespace octavo
