#pragma once

#include "workflow/pilot/options.h"

namespace octavo {

/// Of the runs or the two models that the options name. Chooses the data to evaluate them on.
Comparison take_finished(TrainFlags& command, const TrainSettings& settings, CompareOptions& options);

}  // namespace octavo
