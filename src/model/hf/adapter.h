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
  std::optional<LowRankChange> take(const StoredWeight& weight, int64_t outputs, int64_t inputs);

  /// Refuses a tensor that has not been taken.
  void finish() const;

 private:
  void check(const FileTensor& factor, const std::vector<int64_t>& shape) const;

  Adapter adapter_;
  std::string_view optional_prefix_;
  TensorFiles tensors_;
};

}  // namespace octavo
