#pragma once

// What both benchmarks print.

#include <nlohmann/json_fwd.hpp>

#include "model/profile.h"
#include "options/flags.h"

namespace octavo::cli {

std::string profile_table(std::span<const KindOfWork> kinds, std::string_view total_name);

/// Adds each setting whose name the result does not have yet, and any profile.
void add_settings_and_profile(nlohmann::ordered_json& result, const Flags& flags, std::span<const KindOfWork> kinds);

}  // namespace octavo::cli
