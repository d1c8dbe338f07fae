#pragma once

// A model's output as words, among which a phrase can be found again.

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace octavo::content {

struct OutputWord {
  std::string gap;  ///< the white space before it
  std::string text;
  int64_t atom = -1;  ///< which of the segment's it is, in place of a text
  bool is_term = false;

  /// It is more than punctuation.
  bool counts() const;
};

struct Range {
  size_t first = 0;
  size_t end = 0;

  bool empty() const { return first >= end; }
  bool has(size_t index) const { return index >= first && index < end; }
};

/// For each word, how much it is like some word of `phrase`: from 0 to 1, as the share of its trigrams that those have.
std::vector<double> likeness(std::span<const OutputWord> words, std::string_view phrase);

/// The run within `room` with the largest sum, if that is positive. A weight of -infinity bars its word.
std::optional<Range> heaviest_run(std::span<const double> weights, Range room);

}  // namespace octavo::content
