#pragma once

// Reads the tokenizer.json of the `tokenizers` library.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/pre_tokenizer.h"

namespace octavo {

struct Token {
  std::string spelling;  ///< as in the file
  std::string bytes;
  bool special = false;
};

struct TokenizerParts {
  std::string json;
  std::vector<Token> tokens;  ///< by id
  /// Those matched before normalizing, then those matched after. Even with no normalizer, the first take priority.
  std::array<AddedTokens, 2> added;
  PreTokenizer pre_tokenizer;
  Bpe model;
};

TokenizerParts parse_tokenizer(std::string text, std::string_view source_name);

}  // namespace octavo
