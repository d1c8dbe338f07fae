#pragma once

#include "train/job.h"

namespace octavo {

/// Tells the user what the run has made of the data, and which schedule it has chosen.
void announce(const TrainSettings& settings, const TrainingJob& job);

}  // namespace octavo
