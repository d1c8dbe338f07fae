#pragma once

#include "cli/pipeline/plan.h"

namespace octavo::cli {

/// Refuses what can be known to be wrong with a stage before any has run. `plan` has those before it.
void check_stage(const Plan& plan, const Stage& stage);

}  // namespace octavo::cli
