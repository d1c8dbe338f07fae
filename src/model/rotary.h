#pragma once

#include "model/arch/config.h"

namespace octavo {

/// The values of Rotation::table for the first `positions` positions.
std::vector<float> rotary_table(const ModelConfig& config, int64_t positions);

}  // namespace octavo
