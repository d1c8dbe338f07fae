#pragma once

#include "workflow/pilot/options.h"
#include "workflow/work_folder.h"

namespace octavo {

/// The kind of a comparison's folder.
WorkFolder::Kind comparison_folder();

/// Trains the baseline and each recipe on every seed, or takes up the runs that are there. Throws Stopped on a signal.
Comparison run_pilot(WorkFolder& folder, const Flags& flags, const TrainSettings& settings,
                     const CompareOptions& options, const DeviceInfo& device);

/// Of the runs or the two models that the options name. Chooses the data to evaluate them on.
Comparison take_finished(TrainFlags& command, const TrainSettings& settings, CompareOptions& options);

}  // namespace octavo
