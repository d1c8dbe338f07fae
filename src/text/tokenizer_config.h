#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "text/tokenizer_file.h"

namespace octavo {

/// The files that transformers keeps beside a tokenizer.json: its settings, special tokens and chat template.
class TokenizerConfig {
 public:
  TokenizerConfig() = default;
  /// Reads those that the folder has.
  explicit TokenizerConfig(std::filesystem::path folder);

  /// The `eos_token`, or else a well-known special token.
  std::optional<int32_t> end_token(std::span<const Token> tokens) const;

  /// Writes the files again, less the settings with which transformers would give other ids than tokenizer.json does.
  void save(const std::filesystem::path& folder, std::span<const Token> tokens) const;

 private:
  std::filesystem::path folder_;
  std::string settings_ = "{}";
  std::map<std::string, std::string> copies_;  ///< the other files, by name
};

}  // namespace octavo
