#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace octavo::content {

struct Line {
  std::string_view text;
  std::string_view end;  ///< LF, CRLF, CR, or empty for the last
};

inline std::vector<Line> lines_of(std::string_view text) {
  std::vector<Line> lines;
  while (!text.empty()) {
    const size_t size = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view end = text.substr(size, text.substr(size).starts_with("\r\n") ? 2 : 1);
    lines.push_back({text.substr(0, size), end});
    text.remove_prefix(size + end.size());
  }
  return lines;
}

}  // namespace octavo::content
