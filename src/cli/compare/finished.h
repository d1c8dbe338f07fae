#pragma once

#include "cli/compare/options.h"

namespace octavo::cli {

/// Of the runs or the two models that the options name. Chooses the data of their exam.
Comparison take_finished(TrainFlags& command, const TrainSettings& settings, CompareOptions& options);

}  // namespace octavo::cli
