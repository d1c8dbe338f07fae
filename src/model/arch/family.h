#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>

#include "core/dtype.h"
#include "model/arch/config.h"
#include "model/arch/config_fields.h"

namespace octavo {

constexpr int64_t kMostLayers = 4096;
constexpr int64_t kMostHeads = 4096;
constexpr int64_t kLargestWidth = int64_t{1} << 20;
constexpr int64_t kLargestVocabulary = int64_t{1} << 22;
constexpr int64_t kLongestContext = int64_t{1} << 24;

/// A tensor of a Hugging Face file, and the part of one of our parameters that it is.
struct StoredWeight {
  std::string name;
  std::string parameter;
  int64_t first = 0;        ///< of the parameter's outputs, where several stored tensors fuse into one
  int64_t count = 0;        ///< 0 for all
  bool transposed = false;  ///< stored as [inputs, outputs]
};

/// A family of published models: how its config reads and what its weights are called. All run as the one decoder.
struct Family {
  std::string_view model_type;
  std::string_view optional_prefix;  ///< that a file may leave off its names
  ModelConfig (*read)(const ConfigFields& fields);
  void (*write)(const ModelConfig& config, nlohmann::json& out);
  std::vector<StoredWeight> (*weights)(const ModelConfig& config);
};

Family llama_family();
Family mistral_family();
Family qwen2_family();
Family qwen3_family();
Family gpt2_family();

Family family_of(const ModelConfig& config);

ModelConfig read_config(const std::filesystem::path& file);

/// The text of a config.json that transformers 4 and 5 both read.
std::string config_json(const ModelConfig& config, DType weights);

}  // namespace octavo
