#include "octavo/base.h"

#include <array>

#include "core/log_sink.h"

namespace octavo::v1 {

std::string_view version() { return OCTAVO_VERSION; }

void set_log_handler(LogHandler handler) {
  if (!handler) return set_log_sink(nullptr);
  set_log_sink([handler = std::move(handler)](LineKind kind, std::string_view line) {
    constexpr std::array kLevels{LogLevel::progress, LogLevel::note, LogLevel::warning};
    handler(kLevels.at(static_cast<size_t>(kind)), line);
  });
}

}  // namespace octavo::v1
