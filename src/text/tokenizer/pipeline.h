#pragma once

// Reads the parts of a tokenizer.json that surround its model.

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <vector>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer_source.h"

namespace octavo {

/// How text comes apart, which decides where it may be cut.
enum class TokenizerFamily : uint8_t {
  gpt2,            ///< bytes, in GPT-2's words
  llama3,          ///< bytes, in the words of Llama 3 or Qwen
  sentence_piece,  ///< characters, with a mark for a space
};

struct Pipeline {
  TokenizerFamily family = TokenizerFamily::sentence_piece;
  Normalizer normalizer;
  Normalizer metaspace;
  PreTokenizer pre_tokenizer;
  std::vector<int32_t> begin_ids;  ///< what the post-processor puts before a text
  bool decodes_fallback = false;   ///< `<0x41>` is the byte
  bool strips_space = false;       ///< decoding drops a space that starts the text
  bool drops_first_marks = false;  ///< or every space mark of the first token
};

Pipeline parse_pipeline(const nlohmann::json& file, const TokenizerSource& source);

}  // namespace octavo
