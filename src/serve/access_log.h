#pragma once

#include "io/file.h"

namespace octavo::serve {

class Exchange;

/// A line of JSON for each request that is over. No line holds anything that a client wrote: no path, query, header or
/// body, and so no text and no key.
class AccessLog {
 public:
  /// `-` is standard error.
  explicit AccessLog(const std::filesystem::path& path);

  /// A full disk brings a warning, and stops no request.
  void write(const Exchange& over);

 private:
  std::optional<AppendFile> file_;
  bool is_failing_ = false;
};

}  // namespace octavo::serve
