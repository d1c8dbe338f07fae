#pragma once

#include <set>

#include "model/arch/linear_names.h"
#include "model/arch/parameters.h"
#include "nn/lora.h"

namespace octavo {

struct LoraSettings {
  int64_t rank = 0;
  double alpha = 0;
  std::vector<std::string> targets;  ///< patterns for `is_picked`; none for every linear layer of the blocks
};

/// The parameters that LoRA adds to a model.
class LoraLayout {
 public:
  /// Over a base with a vision tower, the names are those within its wrapper.
  LoraLayout(const ParameterLayout& base, const LoraSettings& settings, bool has_vision_tower);

  const LoraSettings& settings() const { return settings_; }
  const ParameterLayout& parameters() const { return parameters_; }
  /// Under PEFT's names.
  const std::vector<StoredWeight>& stored() const { return stored_; }
  /// What PEFT is to adapt: the last part of a name where that picks no other layer, and else the whole name.
  std::set<std::string> target_modules() const;
  bool has_transposed_base() const { return targets_.begin()->second.front().transposed; }

  /// Empty for a weight that is not adapted.
  Lora wire(const std::string& weight, const FlatParameters& values, const FlatParameters& grads) const;

  /// The `a` and the `b` of a part that is adapted.
  std::pair<Tensor, Tensor> factors_of(const StoredWeight& part, const FlatParameters& values) const;

  /// How to start: each `b` at zero, so that the model is its base, and each `a` with PEFT's deviation.
  std::vector<Fill> first_values(const FlatParameters& values, uint64_t seed) const;

 private:
  std::string peft_module(const StoredWeight& part) const;

  LoraSettings settings_;
  bool is_wrapped_;
  ParameterLayout parameters_;
  std::map<std::string, std::vector<StoredWeight>> targets_;  ///< by the base's parameter
  std::vector<StoredWeight> stored_;
  std::set<std::string> passed_over_;  ///< the last parts of the names of layers that are not adapted
};

}  // namespace octavo
