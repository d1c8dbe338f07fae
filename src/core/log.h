#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace octavo {

/// Writes one line to standard error, below any progress line.
void log_line(std::string_view line);

/// The same, marked as a warning.
void log_warning(std::string_view line);

/// Shows a line that the next one replaces on a terminal, and an ordinary line elsewhere.
void log_progress(std::string_view line);

/// Leaves the last progress line on the screen.
void keep_progress_line();

bool log_is_terminal();

template <class... Args>
void note(fmt::format_string<Args...> message, Args&&... args) {
  log_line(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> message, Args&&... args) {
  log_warning(fmt::format(message, std::forward<Args>(args)...));
}

/// "1.50 GiB"
std::string format_bytes(int64_t bytes);
/// "1,234,567"
std::string format_count(int64_t count);
/// As a count, once rounded; "–" for what is too large or no number.
std::string format_rounded(double value);
/// "1 step" or "1,024 steps"
std::string format_count(int64_t count, std::string_view noun);
/// "1h 02m", "3m 07s" or "12s"
std::string format_duration(double seconds);

}  // namespace octavo
