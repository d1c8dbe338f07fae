#pragma once

#include "model/arch/config.h"

namespace octavo {

/// The config of a preset, a config.json or a model, for a benchmark on random weights. A preset may have no context.
ModelConfig read_shape(const std::string& name);

}  // namespace octavo
