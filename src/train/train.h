#pragma once

#include <functional>

#include "train/loop.h"

namespace octavo {

/// Runs or resumes a training run, filling in what `settings` leaves out. `settings_toml` is called once that is done,
/// and gives the text of run.toml.
TrainSummary train(TrainSettings& settings, const std::function<std::string()>& settings_toml);

}  // namespace octavo
