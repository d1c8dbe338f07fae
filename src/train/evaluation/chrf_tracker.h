#pragma once

#include "infer/engine.h"
#include "train/job.h"

namespace octavo {

/// Translates the first of a run's validation examples greedily with the model that is being trained, and scores them.
class ChrfTracker {
 public:
  /// Keeps references to the first two.
  ChrfTracker(const Trainer& trainer, const TrainingJob& job, const InitialModel& initial);

  /// With no step in flight, on all ranks. Nothing unless all of the validation data is translations, and an engine
  /// can run beside the trainer.
  std::optional<double> measure();

 private:
  void open_engine();

  const Trainer& trainer_;
  const TrainingJob& job_;
  std::optional<ModelFolder> base_;
  bool is_on_ = false;
  std::vector<Request> requests_;  ///< this rank's share
  std::vector<std::string> references_;
  int64_t context_ = 0;
  std::unique_ptr<Engine> engine_;
};

}  // namespace octavo
