#pragma once

// report.json, from which report.html is drawn. docs/compare.md gives its keys.

#include "compare/comparison.h"

namespace octavo {

constexpr int64_t kReportVersion = 1;

/// Of a comparison that has been measured.
nlohmann::ordered_json report_of(const Comparison& comparison);
nlohmann::ordered_json report_of(RunRecord run);

/// Refuses a newer format.
nlohmann::json read_report(const std::filesystem::path& file);

// The data of a report's charts and heat maps. It is thinned, so its size does not grow with the runs' length.

/// The first side is the baseline, if there are several.
nlohmann::ordered_json charts_of(std::span<const Side* const> sides);

/// The worst of all its runs. Null if they have no health figures.
nlohmann::ordered_json health_of(const Side& side);
/// Each expert's load over its layer's mean, in the first run. Null for a dense model.
nlohmann::ordered_json expert_loads_of(const Side& side);

}  // namespace octavo
