#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

namespace octavo {

/// report.html: one file with no scripts and no outside assets. Throws nlohmann's exceptions where `report` lacks a
/// part.
std::string page_of(const nlohmann::json& report);

}  // namespace octavo
