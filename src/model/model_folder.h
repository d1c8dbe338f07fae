#pragma once

#include <filesystem>

#include "model/model.h"
#include "text/tokenizer.h"

namespace octavo {

/// A trained model on disk, in Hugging Face's layout.
class ModelFolder {
 public:
  /// The folder that `name` stands for: itself, or the final model of a run.
  static std::filesystem::path locate(const std::filesystem::path& name);

  /// Takes a model's folder, a run folder or a checkpoint. Reads no weights yet.
  explicit ModelFolder(const std::filesystem::path& name);

  const std::filesystem::path& path() const { return path_; }
  const ModelConfig& config() const { return config_; }

  /// Refuses a tokenizer with more ids than the model has.
  Tokenizer tokenizer() const;

  void load_weights(Backend& backend, const Model& model) const;

 private:
  std::filesystem::path path_;
  ModelConfig config_;
  std::vector<std::filesystem::path> weight_files_;
};

/// `name` is a tokenizer.json, a folder with one, or a run folder.
Tokenizer load_tokenizer(const std::filesystem::path& name);

/// Writes the files of a ModelFolder into an existing folder. Returns the checksum of model.safetensors.
std::string save_model(Backend& backend, const Model& model, const Tokenizer& tokenizer,
                       const std::filesystem::path& folder);

}  // namespace octavo
