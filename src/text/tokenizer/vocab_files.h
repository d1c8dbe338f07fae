#pragma once

// Before tokenizer.json, a tokenizer was a vocab.json and a merges.txt, and its class in transformers knew the rest.

#include <filesystem>
#include <string>

#include "text/tokenizer/tokenizer_config.h"

namespace octavo {

bool has_vocab_files(const std::filesystem::path& folder);

/// The text of the tokenizer.json that says the same.
std::string convert_vocab_files(const std::filesystem::path& folder, const TokenizerConfig& config);

}  // namespace octavo
