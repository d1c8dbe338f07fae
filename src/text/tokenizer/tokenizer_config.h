#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "text/tokenizer/tokenizer_file.h"

namespace octavo {

struct TemplateSource {
  std::string text;
  std::string origin;  ///< the file, for messages
};

/// The files that transformers keeps beside a tokenizer.json: its settings, special tokens and chat template.
class TokenizerConfig {
 public:
  TokenizerConfig() = default;
  /// Reads those that the folder has.
  explicit TokenizerConfig(std::filesystem::path folder);

  /// tokenizer_config.json. As in transformers, special_tokens_map.json overrides one with no `added_tokens_decoder`.
  nlohmann::json settings() const;
  /// The spellings of `bos_token` and the like.
  std::map<std::string, std::string> special_tokens() const;
  /// By name, which is "default" where there is only one.
  std::map<std::string, TemplateSource> chat_templates() const;

  /// Replaces them all, and names the end token for the template to use.
  void set_chat_template(std::string text, std::span<const VocabularyEntry> tokens);

  /// The `eos_token`, or else a well-known special token.
  std::optional<int32_t> end_token(std::span<const VocabularyEntry> tokens) const;

  /// Writes the files again, less the settings with which transformers would give other ids than tokenizer.json does.
  void save(const std::filesystem::path& folder, std::span<const VocabularyEntry> tokens) const;

 private:
  std::filesystem::path folder_;
  std::string settings_ = "{}";
  std::map<std::string, std::string> copies_;  ///< the other files, by name
};

}  // namespace octavo
