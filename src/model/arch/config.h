#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "data/batch.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/norm.h"
#include "translate/translation.h"

namespace octavo {

/// Llama 3.1's stretching of the low rotary frequencies.
struct RopeScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_context = 0;
};

/// Everything that sets one decoder apart from another.
struct ModelConfig {
  std::string family = "llama";  ///< `model_type` in config.json
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t layers = 0;
  Heads heads;
  int64_t mlp_width = 0;
  int64_t context = 0;  ///< the longest sequence; a hard limit only with learned positions

  NormKind norm = NormKind::rms;
  double norm_epsilon = 1e-5;
  ActivationKind activation = ActivationKind::swiglu;
  bool learned_positions = false;  ///< or else rotary
  double rope_theta = 10000;
  std::optional<RopeScaling> rope_scaling;
  int64_t window = 0;         ///< the keys that a query sees; 0 for all
  bool normed_heads = false;  ///< RMSNorm on each query and key head
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;

  double initial_deviation = 0.02;
  bool asks_for_dropout = false;  ///< which only --dropout applies
  std::optional<int32_t> begin_token;
  std::vector<int32_t> end_tokens;
  int64_t trained_length = 0;  ///< of the rows in the last training run; 0 if unknown
  std::optional<Translation> translation;

  /// Of one token's forward and backward pass. Causal attention counts as half a square, and recomputation as nothing.
  /// Frozen weights have no gradient, and adapters are not counted.
  double training_flops(int64_t sequence, bool frozen = false) const;
  /// Of a whole batch, in which attention goes by each document's length, and the head by the predictions that count.
  double training_flops(const Batch& batch, bool frozen) const;

  /// The length of rows where the user names none: as in training, or else the context up to `limit`.
  int64_t usual_length(int64_t limit) const { return trained_length > 0 ? trained_length : std::min(context, limit); }

  /// The longest sequence that it can take at all.
  int64_t most_positions() const { return learned_positions ? context : INT64_MAX; }

  /// "8 layers, width 512, ..."
  std::string describe() const;
};

/// How two configs differ in their arithmetic, as "width 128, not 256". Empty if they do not.
std::string differences(const ModelConfig& found, const ModelConfig& wanted);

}  // namespace octavo
