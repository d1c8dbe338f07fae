#include "translate/content/markers.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

namespace octavo::content {
namespace {

size_t find_pair_marker(std::string_view text) {
  for (size_t at = text.find_first_of("<>"); at < text.size() - 1; at = text.find_first_of("<>", at + 1)) {
    if (static_cast<size_t>(text[at + 1] - '1') < kMostMarkedPairs) return at;
  }
  return text.size();
}

}  // namespace

bool has_pair_marker(std::string_view text) { return !text.empty() && find_pair_marker(text) < text.size(); }

std::string with_pair_markers(std::string_view text, std::span<const Range> ranges) {
  // At one offset pairs close before others open, the innermost first, and open with the outermost first.
  std::vector<std::tuple<size_t, bool, size_t, int>> markers;
  for (int pair = 0; pair < std::ssize(ranges); ++pair) {
    const auto [first, end] = ranges[pair];
    markers.emplace_back(text.substr(0, first).find_last_not_of(' ') + 1, true, text.size() - end, pair);
    markers.emplace_back(end, false, text.size() - first, -pair);
  }
  std::ranges::sort(markers);
  std::string result;
  size_t done = 0;
  for (const auto& [offset, opens, depth, pair] : markers) {
    // The first word keeps the space that it has after a prompt's colon.
    if (done == 0 && offset > 0 && !result.empty()) result += ' ';
    result.append(text, done, offset - done).append({opens ? '<' : '>', static_cast<char>('1' + std::abs(pair))});
    done = offset;
  }
  return result.append(text, done);
}

Unmarked without_pair_markers(std::string_view text) {
  Unmarked result;
  std::array<std::optional<size_t>, kMostMarkedPairs> opened;
  while (!text.empty()) {
    const size_t at = find_pair_marker(text);
    result.text += text.substr(0, at);
    if (at == text.size()) break;
    const auto pair = static_cast<size_t>(text[at + 1] - '1');
    std::optional<size_t>& start = opened[pair];
    if (text[at] == '<') start = result.text.size();
    if (text[at] == '>' && start && result.ranges[pair].empty()) result.ranges[pair] = {*start, result.text.size()};
    ++result.markers;
    text.remove_prefix(at + 2);
  }
  return result;
}

}  // namespace octavo::content
