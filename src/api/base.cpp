#include "octavo/base.h"

#include "core/log_sink.h"

namespace octavo::v1 {

std::string_view version() { return OCTAVO_VERSION; }

void set_log_handler(LogHandler handler) {
  if (!handler) return set_log_sink(nullptr);
  set_log_sink([handler = std::move(handler)](std::string_view line, bool is_progress) {
    constexpr std::string_view kWarning = "warning: ";
    if (line.starts_with(kWarning)) return handler(LogLevel::warning, line.substr(kWarning.size()));
    handler(is_progress ? LogLevel::progress : LogLevel::note, line);
  });
}

}  // namespace octavo::v1
