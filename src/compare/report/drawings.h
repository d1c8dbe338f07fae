#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compare/report/html.h"

namespace octavo {

/// One of a report's `charts`. A line takes the colour of its place among `sides`.
Html draw_chart(const nlohmann::json& chart, const std::vector<std::string>& sides);

struct HeatMap {
  const char* key;
  const char* title;
  double faint;                   ///< the share at which the colours start
  double strong;                  ///< and end
  const char* columns = "steps";  ///< the key of their numbers
  const char* column_name = "step";
};

/// Of one of a report's `health` or `experts` entries.
Html draw_heat_map(const nlohmann::json& health, const HeatMap& map);

}  // namespace octavo
