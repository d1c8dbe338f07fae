#pragma once

// What training writes of a model: the whole of it, or under LoRA an adapter in PEFT's format.

#include "model/hf/model_folder.h"

namespace octavo {

/// What a saved model takes over from the one that it started from.
struct Lineage {
  std::string generation_settings = "{}";
  std::string base;         ///< an absolute path, or a hub name
  std::string revision;     ///< the commit of a hub model
  std::string fingerprint;  ///< of the weights, where they are an adapter's base

  /// `name` is what `folder` was opened by.
  static Lineage of(const ModelFolder& folder, const std::filesystem::path& name);
};

/// The name of the file with the trained parameters.
const char* trained_file(const Model& model);

/// Writes all the files of a ModelFolder but that one, into an existing folder.
void describe_model(const Model& model, const Tokenizer& tokenizer, const Lineage& lineage,
                    const std::filesystem::path& folder);

/// The config that describe_model() wrote there.
ModelConfig read_saved_config(const std::filesystem::path& folder);

}  // namespace octavo
