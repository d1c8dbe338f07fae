#pragma once

#include <set>

#include "model/arch/linear_names.h"
#include "model/arch/parameters.h"
#include "nn/lora.h"

namespace octavo {

struct LoraSettings {
  int64_t rank = 0;
  double alpha = 0;
  std::vector<std::string>
      targets;  ///< patterns for `is_picked`; none for all of the blocks' linear layers but routers
};

/// The parameters that LoRA adds to a model. Each expert has one `a` and one `b` for its gate and up projections
/// together, as in PEFT.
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
  /// The stacks of experts, which to PEFT are no modules.
  const std::set<std::string>& target_parameters() const { return target_parameters_; }
  bool has_transposed_base() const { return targets_.begin()->second.front().transposed; }

  /// Empty for a weight that is not adapted.
  Lora wire(const std::string& weight, const FlatParameters& values, const FlatParameters& grads) const;

  /// The `a` and the `b` of a part that is adapted. A stack's first part stands for all of it.
  std::pair<Tensor, Tensor> factors_of(const StoredWeight& part, const FlatParameters& values) const;

  /// How to start: each `b` at zero, so that the model is its base, and each `a` with PEFT's deviation.
  std::vector<Fill> first_values(const FlatParameters& values, uint64_t seed) const;

 private:
  void adapt_parts(const Parameter& weight);
  void adapt_stack(const Parameter& stack);
  std::string peft_module(const StoredWeight& part) const;
  int64_t experts_of(const std::string& weight) const;

  LoraSettings settings_;
  bool is_wrapped_;
  ParameterLayout parameters_;
  std::map<std::string, std::vector<StoredWeight>> targets_;  ///< by the base's parameter
  std::map<std::string, int64_t> experts_;                    ///< of those that are stacks
  std::set<std::string> target_parameters_;
  std::vector<StoredWeight> stored_;
  std::set<std::string> passed_over_;  ///< the last parts of the names of layers that are not adapted
};

}  // namespace octavo
