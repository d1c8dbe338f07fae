#pragma once

#include "data/token_cache.h"
#include "model/model_folder.h"
#include "model/pass.h"

namespace octavo {

struct Evaluation {
  double loss = 0;  ///< nats a token
  int64_t tokens = 0;
  double bits_per_byte = 0;  ///< comparable across tokenizers
};

/// Predicts every token of the text but the first, in rows of the pass's length. Gives nothing if `give_up`, which is
/// asked between batches, says so.
std::optional<Evaluation> evaluate(const Pass& pass, const Context& context, const TokenStream& text,
                                   const std::function<bool()>& give_up);

struct EvaluationRows {
  std::optional<int64_t> length;  ///< by default as in training
  std::optional<int64_t> count;   ///< at a time
};

/// Loads a model to evaluate it. FP8 scales come from each batch itself.
Evaluation evaluate(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EvaluationRows& rows,
                    const TokenStream& text);

/// Refuses rows that the model has no positions for.
void require_positions(const ModelConfig& config, int64_t length);

/// Refuses a text with nothing to predict.
void require_predictions(const TokenStream& text);

}  // namespace octavo
