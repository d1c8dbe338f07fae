#pragma once

#include "options/flags.h"
#include "train/settings.h"

namespace octavo {

void add_rollout_flags(Flags& flags, RolloutSettings& settings);
void add_objective_flags(Flags& flags, ObjectiveSettings& settings);

/// Once they are read. Refuses what the objective lacks or has no use for, and leaves the latter out of run.toml.
void finish_objective(Flags& flags, TrainSettings& settings);

}  // namespace octavo
