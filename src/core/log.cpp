#include "core/log.h"

#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <mutex>

namespace octavo {
namespace {

void write(std::string_view line, bool replaceable) {
  static std::mutex mutex;
  static bool line_is_open = false;
  const std::lock_guard lock(mutex);
  std::string text;
  if (line_is_open) text = replaceable ? "\r\x1b[K" : "\n";
  text += line;
  if (!replaceable) text += '\n';
  line_is_open = replaceable;
  // A closed or full standard error must not end a run.
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

}  // namespace

bool log_is_terminal() { return isatty(STDERR_FILENO) != 0; }

void log_line(std::string_view line) { write(line, false); }

void log_progress(std::string_view line) { write(line, log_is_terminal()); }

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.2f} {}", value, kUnits.at(unit));
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  const int sign = count < 0 ? 1 : 0;
  for (int at = static_cast<int>(digits.size()) - 3; at > sign; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole >= 86400) return fmt::format("{}d {:02}h", whole / 86400, whole % 86400 / 3600);
  if (whole >= 3600) return fmt::format("{}h {:02}m", whole / 3600, whole % 3600 / 60);
  if (whole >= 60) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}s", whole);
}

}  // namespace octavo
