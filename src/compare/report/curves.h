#pragma once

// The data of a report's charts and heat maps. It is thinned, so its size does not grow with the runs' length.

#include "compare/comparison.h"

namespace octavo {

/// The first side is the baseline, if there are several.
nlohmann::ordered_json charts_of(std::span<const Side* const> sides);

/// The worst of all its runs. Null if they have no health figures.
nlohmann::ordered_json health_of(const Side& side);

}  // namespace octavo
