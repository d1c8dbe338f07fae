#pragma once

#include "train/checkpoints/checkpoint_store.h"
#include "train/evaluation/evaluate.h"

namespace octavo {

/// Enters a validation among the state's best, of which there are at most `most`. Returns whether it is one of them.
bool rank_validation(RunState& state, double loss, int64_t most);

/// Whether the last step's model is to be saved in place of that with the lowest loss. As the rate reaches zero, a
/// translator grows surer of itself, which raises its chrF and its validation loss together.
bool is_better_translator(const Evaluation& last, const Evaluation& lowest, const RunState& state);

/// Finds the best of a finished run's models: its best checkpoint, or the mean of its best few. All ranks use it alike.
class BestModel {
 public:
  /// Keeps references to all. The trainer has the last step's weights.
  BestModel(const Trainer& trainer, const CheckpointStore& store, const RunState& state);

  /// Whether a checkpoint that it would try is missing or damaged.
  bool lacks_some() const { return usable_.size() < state_.best.size(); }

  /// Enters the state's unranked checkpoints among the best. `loss` is as below.
  void rank_again(const std::function<std::optional<double>()>& loss);

  /// Leaves the best weights in the trainer, and returns the steps that they are from. `loss` validates the trainer's
  /// weights, and may give up.
  std::vector<int64_t> load(const std::function<std::optional<double>()>& loss);
  /// Brings the last step's weights back, unless their checkpoint is damaged.
  bool load_last();

 private:
  bool is_whole(int64_t step) const;
  void load_steps(const std::vector<int64_t>& steps);

  const Trainer& trainer_;
  const CheckpointStore& store_;
  const RunState& state_;
  std::vector<BestValidation> usable_;
  std::vector<int64_t> loaded_;
};

}  // namespace octavo
