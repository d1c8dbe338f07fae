#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>

namespace octavo::cli {

/// Writes to standard output at once. A failure to write is an error.
void print(std::string_view text);

void print_json(const nlohmann::ordered_json& result);

}  // namespace octavo::cli
