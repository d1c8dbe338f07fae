#pragma once

#include "infer/runner.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// How many tokens a calibration reads. It depends on the model alone, so that no setting changes a request's result.
inline int64_t calibration_length(const ModelConfig& config) {
  return config.context > 0 ? std::min<int64_t>(config.context, 256) : 256;
}

/// Some 500 tokens of prose, dialogue and code, mostly in English.
std::string ordinary_text();

/// A built-in text in several languages, and after it some random ids. Without a tokenizer, all are random.
std::vector<int32_t> calibration_tokens(const std::optional<Tokenizer>& tokenizer, const ModelConfig& config);

/// Sets the centre and the scale of each column of an FP8 cache from what the model makes of `tokens`. `runner` must
/// write to `exact`, an unquantized cache with room for them.
void calibrate(Backend& backend, const ModelConfig& config, std::span<const int32_t> tokens, Runner& runner,
               const KvCache& exact, const KvCache& fp8);

}  // namespace octavo
