#pragma once

#include "workflow/pipeline/plan.h"

namespace octavo {

/// Refuses what can be known to be wrong with a stage before any has run. `plan` has those before it.
void check_stage(const PipelinePlan& plan, const PipelineStage& stage, const FlagCheck& check_flags);

}  // namespace octavo
