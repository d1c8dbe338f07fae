#pragma once

#include <string>
#include <vector>

namespace octavo {

/// Turns tokens' bytes into text that is safe to show: valid UTF-8, with no part of a stop string.
class TextStream {
 public:
  explicit TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// Returns the text that can no longer change.
  std::string add(std::string_view bytes);
  /// Returns what was held back.
  std::string finish();

  bool stopped() const { return stopped_; }

 private:
  std::string release(size_t count);

  std::vector<std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace octavo
