#pragma once

#include "cli/flags.h"
#include "infer/engine.h"

namespace octavo::cli {

/// Those of the cache and the batch. TrainedModel has the model's own.
void add_engine_flags(Flags& flags, EngineSettings& settings);

}  // namespace octavo::cli
