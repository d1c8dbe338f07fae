#pragma once

#include <functional>

#include "train/loop.h"

namespace octavo {

/// Runs or resumes a training run on all the world's ranks, filling in what `settings` leaves out. `settings_toml` is
/// called once that is done, and gives the text of run.toml.
TrainSummary train(TrainSettings& settings, const std::function<std::string()>& settings_toml,
                   const TrainControl& control);

struct TrainingPlan {
  TrainingJob job;
  Memory memory;
};

/// Does all that `train` does before it allocates. It loads no weights, and writes only to the cache.
TrainingPlan plan_training(TrainSettings& settings);

}  // namespace octavo
