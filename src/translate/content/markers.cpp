#include "translate/content/markers.h"

#include <algorithm>
#include <optional>
#include <tuple>

namespace octavo::content {
namespace {

std::string marker_of(int pair, bool opens) { return {opens ? '<' : '>', static_cast<char>('1' + pair)}; }

size_t find_pair_marker(std::string_view text) {
  for (size_t at = text.find_first_of("<>"); at < text.size() - 1; at = text.find_first_of("<>", at + 1)) {
    if (static_cast<size_t>(text[at + 1] - '1') < kMostMarkedPairs) return at;
  }
  return text.size();
}

}  // namespace

std::vector<std::string> all_pair_markers() {
  std::vector<std::string> markers;
  for (int pair = 0; pair < static_cast<int>(kMostMarkedPairs); ++pair)
    markers.insert(markers.end(), {marker_of(pair, true), marker_of(pair, false)});
  return markers;
}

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
    result.append(text, done, offset - done).append(marker_of(std::abs(pair), opens));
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
