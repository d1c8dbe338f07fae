#pragma once

#include <filesystem>

#include "model/hf/hub_model.h"
#include "model/hf/weight_files.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// A trained model on disk, in Hugging Face's layout. It may be a LoRA adapter, which stands for its base so changed.
class ModelFolder {
 public:
  /// The folder that `name` stands for: itself, the final model of a run, or a hub model, which is fetched if need be.
  static std::filesystem::path locate(const std::filesystem::path& name, TokenizerUse use = TokenizerUse::if_any);

  /// `name`, unless its weights have been replaced since they had this fingerprint: then the folder that keeps them.
  static std::filesystem::path with_weights(const std::filesystem::path& name, const std::string& fingerprint) {
    return find_weights(name, fingerprint, 0);
  }

  /// Takes what locate() does, a checkpoint included. Reads no weights yet.
  explicit ModelFolder(const std::filesystem::path& name, TokenizerUse use = TokenizerUse::if_any)
      : ModelFolder(name, use, 0) {}

  const std::filesystem::path& path() const { return folders_.front(); }
  const ModelConfig& config() const { return config_; }
  /// Where config() is from: config.json, or an adapter's merged_config.json.
  const std::filesystem::path& config_file() const { return config_file_; }
  /// The JSON object of generation_config.json, or without one the sampling keys of config.json. It may be empty.
  const std::string& generation_settings() const { return generation_settings_; }

  bool has_tokenizer() const;
  /// Refuses a tokenizer with more ids than the model has.
  Tokenizer tokenizer() const;

  /// Null unless it is one.
  const Adapter* adapter() const { return weights_.adapters.empty() ? nullptr : &weights_.adapters.front(); }
  /// Of an adapter: the weights that it lies over, under its own config.
  ModelFolder without_adapter() const;

  /// These weights under the adapter in `folder`, whatever base that names.
  ModelFolder with_adapter(const std::filesystem::path& folder) const;

  /// Refuses an adapter whose base is no longer the one that it was trained over.
  WeightFiles open_weights() const;
  void load_weights(Backend& backend, const Model& model) const;

 private:
  /// `depth` counts the adapters that have led here.
  ModelFolder(const std::filesystem::path& name, TokenizerUse use, size_t depth);
  static std::filesystem::path find_weights(const std::filesystem::path& name, const std::string& fingerprint,
                                            size_t depth);
  void read_generation_settings();

  std::vector<std::filesystem::path> folders_;  ///< its own, and after each adapter's that of its base
  std::filesystem::path config_file_;
  ModelConfig config_;
  std::string generation_settings_ = "{}";
  WeightSource weights_;
};

bool holds_tokenizer(const std::filesystem::path& folder);
bool is_adapter(const std::filesystem::path& folder);
/// An adapter may have a chat template and no tokenizer.
Tokenizer with_template_in(const std::filesystem::path& adapter, const Tokenizer& tokenizer);

/// `name` is a tokenizer.json, a folder with one, a run folder or a hub model.
Tokenizer load_tokenizer(const std::filesystem::path& name);

/// That of a folder. Refuses one with more ids than the model has.
Tokenizer load_tokenizer_for(const ModelConfig& config, const std::filesystem::path& folder);

/// The text of a generation_config.json: `settings`, which is a JSON object, with the config's special tokens.
std::string generation_json(const ModelConfig& config, std::string_view settings);

}  // namespace octavo
