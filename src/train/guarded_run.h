#pragma once

#include "train/loop.h"

namespace octavo {

/// What stays the same however often a run goes back. All are kept as references.
struct RunSetting {
  const TrainSettings& settings;
  const InitialModel& initial;
  Backend& backend;
  const Mesh& mesh;
  std::optional<RunFolder>& folder;  ///< made once nothing is left to refuse
  const std::function<std::string()>& settings_toml;
  const TrainControl& control;
};

/// Runs the training loop. After an alarm it builds the trainer anew, on a healthy checkpoint and the next rung of the
/// guard's ladder.
TrainSummary run_guarded(const RunSetting& run, TrainingJob job, ResumePoint checkpoint);

TrainerOptions trainer_options(const TrainSettings& settings, const InitialModel& initial, const Backend& backend,
                               const Mesh& mesh, const ModelConfig& config, const BatchShape& shape);

}  // namespace octavo
