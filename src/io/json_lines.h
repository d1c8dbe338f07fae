#pragma once

// The logs that Octavo writes itself, with a JSON object on each line.

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>

namespace octavo {

/// Calls `take` until it returns false, and gives the end of the last line that it took. A kill can leave a broken
/// line, so those are passed over. A missing file has no lines.
int64_t read_log(const std::filesystem::path& file, const std::function<bool(const nlohmann::json&)>& take);

/// Cuts off a half-written line, and those whose `step` is past `last_step`. Returns `file`.
std::filesystem::path cut_log(const std::filesystem::path& file, int64_t last_step = INT64_MAX);

/// Rounds to so many significant digits, which JSON then writes and no more.
double with_digits(double value, int digits);

/// NaN for what is no number.
double number_of(const nlohmann::json& value);
/// NaN where the key is absent or no number.
double number_in(const nlohmann::json& object, const char* key);

}  // namespace octavo
