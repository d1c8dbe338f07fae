#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "data/batches/batch.h"
#include "model/arch/layer_spec.h"
#include "translate/translation.h"

namespace octavo {

/// Everything that sets one decoder apart from another.
struct ModelConfig {
  std::string family = "llama";  ///< `model_type` in config.json
  int64_t vocabulary = 0;
  int64_t hidden_size = 0;
  int64_t context = 0;  ///< the longest sequence; a hard limit only with learned positions
  std::vector<LayerSpec> layers;
  NormSpec final_norm;
  bool learned_positions = false;
  bool tied_embeddings = false;
  double embedding_multiplier = 1;
  double residual_multiplier = 1;  ///< on what each sublayer adds to the residual stream
  double logit_divisor = 1;
  double logit_cap = 0;  ///< a soft cap, after that
  /// Of a draft head alone: the layers of the model that it drafts for whose inputs it reads, in rising order.
  std::vector<size_t> read_layers;

  double initial_deviation = 0.02;
  bool has_vision_tower = false;  ///< in its folder, which Octavo leaves out
  bool asks_for_dropout = false;  ///< which only --dropout applies
  std::optional<int32_t> begin_token;
  std::vector<int32_t> end_tokens;
  int64_t trained_length = 0;  ///< of the rows in the last training run; 0 if unknown
  std::optional<Translation> translation;

  /// Of one token's forward and backward pass. Causal attention counts the keys that a query sees, and recomputation as
  /// nothing. Frozen weights have no gradient, and adapters are not counted.
  double training_flops(int64_t sequence, bool frozen = false) const;
  /// Of a whole batch, in which attention goes by each document's length, and the head by the predictions that count.
  double training_flops(const Batch& batch, bool frozen) const;

  /// The length of rows where the user names none: as in training, or else the context up to `limit`.
  int64_t usual_length(int64_t limit) const { return trained_length > 0 ? trained_length : std::min(context, limit); }

  /// That of the first layer with one, since all are alike. Null in a dense model.
  const MixtureSpec* mixture() const;

  /// Likewise. Null unless the model is a hybrid.
  const DeltaNetSpec* delta_net() const;
  /// Of the layers that have one, in order. There is at least one.
  std::vector<AttentionSpec> attentions() const;
  bool is_draft_head() const { return !read_layers.empty(); }

  /// The longest sequence that it can take at all.
  int64_t most_positions() const { return learned_positions ? context : INT64_MAX; }

  /// "8 layers, hidden size 512, ..."
  std::string describe() const;
};

/// A model whose layers are all alike, which is how most configs describe one.
struct UniformConfig {
  ModelConfig model;  ///< without its layers, whose norms are like its final one
  int64_t layers = 0;
  AttentionSpec attention;
  MlpSpec mlp;
  NormPlacement norms = NormPlacement::pre;

  /// By its first layer, and its first attention.
  static UniformConfig of(const ModelConfig& config);
  ModelConfig stacked() const;
};

}  // namespace octavo
