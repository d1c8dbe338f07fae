#pragma once

#include "train/evaluation/evaluate.h"
#include "train/job.h"

namespace octavo {

/// Decides what a run's steps and validations are made of.
class Objective {
 public:
  /// All are kept as references.
  struct Parts {
    const TrainSettings& settings;
    const TrainingJob& job;
    const InitialModel& initial;
    Trainer& trainer;

    /// Those that read other rows than this rank.
    const Ranks& readers() const { return trainer.model().mesh().data.ranks(); }
  };

  struct Submitted {
    double flops = 0;
    std::optional<double> loss;  ///< where the trainer does not know it
    Figures figures;
  };

  /// Call it before the trainer's weights are set, which it may overwrite.
  static std::unique_ptr<Objective> open(const Parts& parts);
  virtual ~Objective() = default;

  /// Once they are set, and before the first step.
  virtual void start(const SavedScales& scales) = 0;
  /// With no step in flight: how far the loss of the present weights on the run's first few batches rises above that on
  /// the very first. Gives nothing where that is too dear to measure.
  virtual std::optional<double> headroom() { return {}; }
  virtual Submitted submit(int64_t step) = 0;
  /// With no step in flight. Gives nothing if `give_up`, which is asked now and then, says so.
  virtual std::optional<Evaluation> validate(const std::function<bool()>& give_up) = 0;
};

std::unique_ptr<Objective> open_preferences(const Objective::Parts& parts);
std::unique_ptr<Objective> open_grpo(const Objective::Parts& parts);

/// The items of a step, which counts from 1.
std::vector<const Item*> items_of(const TrainingJob& job, int64_t step);
/// This rank's share of them.
std::vector<const Item*> own_share(const Objective::Parts& parts, std::span<const Item* const> items);

/// Of all the ranks' batches, for each rank.
double flops_of(const Objective::Parts& parts, std::span<const Batch> batches);

/// The last batch, or a new one if that has no room for so many more tokens and documents.
Batch& batch_with_room(std::vector<Batch>& batches, const BatchShape& shape, int64_t tokens, int64_t documents);

}  // namespace octavo
