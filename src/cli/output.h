#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>

#include "options/flags.h"

namespace octavo::cli {

/// Writes to standard output at once, unless this rank follows another. A failure to write is an error.
void print(std::string_view text);

/// The same, while a progress line on standard error goes on.
void print_in_passing(std::string_view text);

std::string json_line(const nlohmann::ordered_json& result);
void print_json(const nlohmann::ordered_json& result);

nlohmann::ordered_json json_object(const NamedValues& fields);
// For commands that can do without the whole JSON library, which is slow to compile.
std::string json_text(const NamedValues& fields);
std::string json_text(const FlagValue& value);

}  // namespace octavo::cli
