#pragma once

// A model's output as words, among which a phrase can be found again.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "translate/content/markers.h"

namespace octavo::content {

/// From this `likeness` on, two words count as one and the same.
constexpr double kLeastLikeness = 0.45;

struct OutputWord {
  std::string gap;  ///< the white space before it
  std::string text;
  int64_t atom = -1;  ///< which of the segment's it is, in place of a text
  bool is_term = false;
  uint32_t marked = 0;  ///< a bit for each pair of markers that the model wrote around it

  /// It is more than punctuation.
  bool counts() const;
};

/// For each word, how much it is like some word of `phrase`: from 0 to 1, as the share of its trigrams that those have.
std::vector<double> likeness(std::span<const OutputWord> words, std::string_view phrase);

/// The run of up to `length` words that `contrast` lacks and that lies at `expected`, if the two texts differ in little
/// else. Neighbouring characters of a script without spaces count as one word.
std::optional<Range> lost_words(std::span<const OutputWord> words, std::string_view contrast, Range expected,
                                size_t length);

/// The run within `room` with the largest sum, if that is positive. A weight of -infinity bars its word.
std::optional<Range> heaviest_run(std::span<const double> weights, Range room);

}  // namespace octavo::content
