#pragma once

#include <functional>
#include <string_view>

namespace octavo {

enum class LineKind { progress, note, warning };

/// A warning comes without its "warning: ".
using LogSink = std::function<void(LineKind kind, std::string_view line)>;

/// Takes the log in place of standard error, unless it is empty. It gets one line at a time.
void set_log_sink(LogSink sink);

/// Takes this thread's lines while it lasts, ahead of any other sink, unless it is empty. They do not nest.
class ThreadLogSink {
 public:
  explicit ThreadLogSink(LogSink sink);
  ~ThreadLogSink();
  ThreadLogSink(const ThreadLogSink&) = delete;
  ThreadLogSink& operator=(const ThreadLogSink&) = delete;

 private:
  LogSink sink_;
};

}  // namespace octavo
