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

/// What a family's files call each module.
struct WeightNames {
  struct Module {
    std::string_view name;  ///< as in a ModuleSpec
    /// One, or one for each of the matrices that it fuses. An expert's number goes in place of "{}". Without that, all
    /// experts are one tensor of three dimensions.
    std::vector<std::string_view> stored;
  };

  std::string_view optional_prefix;   ///< that a file may leave off
  std::string_view layer_prefix;      ///< before a layer's number
  std::vector<Module> modules;        ///< the fingerprints that adapters keep of their base depend on this order
  bool transposed = false;            ///< a layer's matrices are stored as [inputs, outputs]
  bool has_prediction_layer = false;  ///< files may hold one more layer, for multi-token prediction, which is left out
};

/// A family of published models. Each file of families/ defines one, in a function that has the file's name.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  WeightNames names;
  ModelConfig (*read)(const ConfigFields& fields);
  void (*write)(const ModelConfig& config, nlohmann::json& out);
  bool imposes_tokenizer = false;  ///< AutoTokenizer splits text by the family's rules, whatever tokenizer.json says
};

const Family& family_of(const ModelConfig& config);

ModelConfig read_config(const std::filesystem::path& file);

/// The text of a config.json that transformers 4 and 5 both read.
std::string config_json(const ModelConfig& config, DType weights);

/// The keys of config.json that give two models other arithmetic, as "hidden_size 128, not 256". Empty if none do.
std::string differences(const ModelConfig& found, const ModelConfig& wanted);

}  // namespace octavo
