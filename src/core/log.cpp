#include "core/log.h"

#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <mutex>

#include "core/log_sink.h"

namespace octavo {
namespace {

thread_local const LogSink* thread_sink = nullptr;

/// Standard error, and whether its last line is a progress line that is still open.
struct Console {
  std::mutex mutex;
  LogSink sink;
  bool line_is_open = false;
};

Console& console() {
  static Console instance;
  return instance;
}

/// A closed or full standard error must not end a run.
void put(std::string_view text) { static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr)); }

void write_line(LineKind kind, std::string_view line) {
  if (thread_sink != nullptr) return (*thread_sink)(kind, line);
  const bool replaceable = kind == LineKind::progress && log_is_terminal();
  const std::lock_guard lock(console().mutex);
  if (console().sink) return console().sink(kind, line);
  std::string text = console().line_is_open ? "\r\x1b[K" : "";
  if (kind == LineKind::warning) text += "warning: ";
  // With wrapping off, a line wider than the terminal can still be replaced.
  text += replaceable ? fmt::format("\x1b[?7l{}\x1b[?7h", line) : fmt::format("{}\n", line);
  console().line_is_open = replaceable;
  put(text);
}

}  // namespace

void set_log_sink(LogSink sink) {
  keep_progress_line();
  const std::lock_guard lock(console().mutex);
  console().sink = std::move(sink);
}

ThreadLogSink::ThreadLogSink(LogSink sink) : sink_(std::move(sink)) { thread_sink = sink_ ? &sink_ : nullptr; }

ThreadLogSink::~ThreadLogSink() { thread_sink = nullptr; }

bool log_is_terminal() {
  const std::lock_guard lock(console().mutex);
  return !console().sink && thread_sink == nullptr && isatty(STDERR_FILENO) != 0;
}

void log_line(std::string_view line) { write_line(LineKind::note, line); }

void log_warning(std::string_view line) { write_line(LineKind::warning, line); }

void log_progress(std::string_view line) { write_line(LineKind::progress, line); }

void keep_progress_line() {
  const std::lock_guard lock(console().mutex);
  if (std::exchange(console().line_is_open, false)) put("\n");
}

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

std::string format_rounded(double value) { return std::abs(value) < 1e15 ? format_count(std::llround(value)) : "–"; }

std::string format_count(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole >= 86400) return fmt::format("{}d {:02}h", whole / 86400, whole % 86400 / 3600);
  if (whole >= 3600) return fmt::format("{}h {:02}m", whole / 3600, whole % 3600 / 60);
  if (whole >= 60) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}s", whole);
}

}  // namespace octavo
