#pragma once

// LoRA adapters in PEFT's format, read as changes to the weights of their base.

#include <filesystem>

#include "model/arch/parameters.h"
#include "model/hf/low_rank.h"

namespace octavo {

constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";
// Octavo's additions: the config.json of the adapted model, and what tells its base from other weights.
constexpr const char* kMergedConfig = "merged_config.json";
constexpr const char* kBaseRecord = "base_weights.json";

struct Adapter {
  std::filesystem::path folder;
  std::string base;      ///< a folder or a hub name
  std::string revision;  ///< of a base on the hub; may be empty
  int64_t rank = 0;
  float scale = 1;
  std::string base_fingerprint;  ///< empty where it is not recorded
  /// Of the experts' `gate_up_proj`. PEFT doubles the rank where it was asked to adapt the two projections.
  int64_t gate_up_rank = 0;
  float gate_up_scale = 1;

  int64_t highest_rank() const { return std::max(rank, gate_up_rank); }

  /// With its revision, if it is on the hub.
  std::filesystem::path base_name() const;
};

/// Refuses by name any variant of LoRA that is not implemented.
Adapter read_adapter(const std::filesystem::path& folder);

/// The tensors of an adapter.
class AdapterFile {
 public:
  /// `optional_prefix` is the family's.
  AdapterFile(Adapter adapter, std::string_view optional_prefix);

  /// What it adds to the weight of a linear layer, if anything. Valid as long as this object.
  std::optional<LowRankChange> take(const StoredWeight& weight, const Parameter& whole);

  /// Refuses a tensor that has not been taken.
  void finish() const;

 private:
  /// The A and the B under this name, whatever their shapes.
  std::optional<LowRankChange> take_factors(const std::string& module);
  /// What it adds to all of a layer's experts, where it has them as one tensor.
  std::optional<LowRankChange> take_stack(const Parameter& stack);
  /// Checks the shapes, and sets the scale.
  LowRankChange fitted(LowRankChange change, bool is_gate_up, int64_t outputs, int64_t inputs) const;
  void check(const FileTensor& factor, const std::vector<int64_t>& shape) const;

  Adapter adapter_;
  std::string_view optional_prefix_;
  TensorFiles tensors_;
  std::map<std::string, std::optional<LowRankChange>> stacks_;  ///< by the parameter, once they are looked for
};

}  // namespace octavo
