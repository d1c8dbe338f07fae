#pragma once

// Builds the parts of a tokenizer.json that surround its model, each from a few kinds of step.

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <vector>

#include "text/tokenizer/decoder.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer_source.h"

namespace octavo {

struct Pipeline {
  std::vector<Rewrite> normalizer;
  PreTokenizer pre_tokenizer;
  std::vector<int32_t> begin_ids;  ///< what the post-processor puts before a text
  std::vector<int32_t> end_ids;    ///< and after it
  std::vector<decoding::Step> decoder;

  /// Whether the last thing that happens to a word is that GPT-2's characters spell its bytes.
  bool ends_in_spelled_bytes() const;
};

Pipeline parse_pipeline(const nlohmann::json& file, const TokenizerSource& source);

}  // namespace octavo
