#pragma once

#include "infer/runner.h"
#include "text/tokenizer.h"

namespace octavo {

/// The most tokens that a calibration reads.
constexpr int64_t kCalibrationTokens = 256;

/// A built-in text in several languages, and after it some random ids. Without a tokenizer, all are random.
std::vector<int32_t> calibration_tokens(const std::optional<Tokenizer>& tokenizer, int64_t vocabulary, int64_t context);

/// Sets the centre and the scale of each column of an FP8 cache from what the model makes of `tokens`. `runner` must
/// write to `exact`, an unquantized cache with room for them.
void calibrate(Backend& backend, const ModelConfig& config, std::span<const int32_t> tokens, Runner& runner,
               const Cache& exact, const Cache& fp8);

}  // namespace octavo
