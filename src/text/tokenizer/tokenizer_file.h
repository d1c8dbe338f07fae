#pragma once

// Reads the tokenizer.json of the `tokenizers` library.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pipeline.h"

namespace octavo {

struct VocabularyEntry {
  std::string spelling;  ///< as in the file
  std::string sought;    ///< as the normalizer spells an added token that is `normalized`
  std::string bytes;     ///< as decoded in the middle of a text
  bool added = false;
  bool normalized = false;
  bool special = false;
  TokenEdges edges;

  const std::string& for_decoder() const { return normalized ? sought : spelling; }
};

struct TokenizerParts {
  std::string json;
  std::vector<VocabularyEntry> tokens;  ///< by id
  /// Those matched before normalizing, then those matched after. Even with no normalizer, the first take priority.
  std::array<AddedTokens, 2> added;
  Pipeline pipeline;
  Bpe model;
};

TokenizerParts parse_tokenizer(std::string text, std::string_view source_name);

}  // namespace octavo
