#pragma once

// How a model that has learned tags sees a pair of them: `Press<1 Save>1 now.` A marker clings to the word before it,
// so the words have the same tokens as they have without it.

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::content {

constexpr size_t kMostMarkedPairs = 4;

struct Range {
  size_t first = 0;
  size_t end = 0;

  bool empty() const { return first >= end; }
  bool has(size_t index) const { return index >= first && index < end; }
  bool operator==(const Range&) const = default;
};

/// Those that open, and those that close.
std::vector<std::string> all_pair_markers();

/// Whether a text has something of its own that reads as a marker.
bool has_pair_marker(std::string_view text);

/// The ranges are of bytes, in the order of their numbers. They nest, and of two equal ones the first is outside.
std::string with_pair_markers(std::string_view text, std::span<const Range> ranges);

struct Unmarked {
  std::string text;
  std::array<Range, kMostMarkedPairs> ranges;  ///< of that text; empty for a pair that does not open and then close
  size_t markers = 0;                          ///< that were taken out
};

Unmarked without_pair_markers(std::string_view text);

}  // namespace octavo::content
