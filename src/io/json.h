#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <string_view>

namespace octavo {

/// Copying or printing a value recurses, so deeper nesting is refused before it can overflow the stack.
constexpr int kMaxJsonDepth = 128;

/// Allows a byte-order mark. Anything malformed is an InputError that names `source_name` and the line.
nlohmann::json parse_json(std::string_view text, std::string_view source_name);

nlohmann::json read_json(const std::filesystem::path& path);

/// Refuses a record from `file` whose `format_version` is past `newest`.
void refuse_newer_format(const nlohmann::json& record, int64_t newest, const std::filesystem::path& file);

}  // namespace octavo
