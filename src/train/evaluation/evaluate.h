#pragma once

#include "data/batches/dataset.h"
#include "train/step/trainer.h"

namespace octavo {

struct Evaluation {
  double loss = 0;  ///< nats a token
  int64_t tokens = 0;
  double bits_per_byte = 0;  ///< comparable across tokenizers; NaN where the loss is no cross-entropy
  Figures figures;
  std::optional<double> chrf;  ///< of a translator in training

  /// Under the names that a run's log and its result give them, such as `valid_loss`.
  Figures as_validation() const;
};

/// Predicts each of the data's trained tokens once, `rows` rows at a time on each rank. Gives nothing if `give_up`,
/// which is asked between batches, says so.
std::optional<Evaluation> evaluate(const Pass& pass, const Context& context, const Dataset& data, int64_t rows,
                                   const std::function<bool()>& give_up);

/// Refuses rows that the model has no positions for.
void require_positions(const ModelConfig& config, int64_t length);

}  // namespace octavo
