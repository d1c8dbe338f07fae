#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace octavo::cli {

/// Writes to standard output at once, unless this rank follows another. A failure to write is an error.
void print(std::string_view text);

/// The same, while a progress line on standard error goes on.
void print_in_passing(std::string_view text);

/// Text that is not UTF-8 is mended, since paths may hold any bytes.
std::string json_line(const nlohmann::ordered_json& result);
void print_json(const nlohmann::ordered_json& result);

}  // namespace octavo::cli
