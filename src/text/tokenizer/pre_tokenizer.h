#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/rewrite.h"

namespace octavo {

/// Divides a text into pieces at the matches of a pattern.
struct Splitter {
  /// What becomes of the delimiters.
  enum class Behavior : uint8_t { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  Regex pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  ///< the delimiters are what lies between the matches

  /// Calls `take(begin, end)` for each piece, in order. None is empty.
  template <class Take>
  void for_each_piece(std::string_view text, regex::Matcher& matcher, const Take& take) const {
    size_t start = 0;
    size_t done = 0;
    bool last_was_match = false;
    const auto add = [&](size_t end, bool is_match) {
      if (!keeps_together(last_was_match, is_match)) {
        if (start < done) take(start, done);
        start = behavior == Behavior::removed && is_match != invert ? end : done;
      }
      done = end;
      last_was_match = is_match;
    };
    pattern.for_each_match(text, matcher, [&](size_t begin, size_t end) {
      if (done < begin) add(begin, false);
      add(end, true);
    });
    if (done < text.size()) add(text.size(), false);
    if (start < done) take(start, done);
  }

  /// Whether a piece surely ends between two characters that the pattern does not join.
  bool separates(Neighbours sides) const;

 private:
  bool keeps_together(bool left_is_match, bool right_is_match) const {
    switch (behavior) {
      case Behavior::merged_with_previous: return left_is_match == invert && right_is_match != invert;
      case Behavior::merged_with_next: return left_is_match != invert && right_is_match == invert;
      case Behavior::contiguous: return left_is_match == right_is_match;
      default: return false;
    }
  }
};

/// Splits text into the words that merges stay within. Each step works on every piece of the step before it.
struct PreTokenizer {
  using Step = std::variant<Splitter, Rewrite>;

  std::vector<Step> steps;

  /// Calls `take` with each word of valid UTF-8 text, in order.
  template <class Take>
  void split(Stretch stretch, TextAllowance& allowance, const Take& take, size_t index = 0) const {
    if (stretch.text.empty()) return;
    if (index == steps.size()) return take(stretch.text);
    if (const auto* step = std::get_if<Rewrite>(&steps[index])) {
      std::string storage;
      return split(rewrite({step, 1}, stretch, {}, allowance, storage), allowance, take, index + 1);
    }
    // Whether the first piece goes on from an earlier one is unknown, so cut.cpp allows no cut where that matters.
    stretch.after_cut = false;
    const bool is_last = index + 1 == steps.size();
    std::get<Splitter>(steps[index]).for_each_piece(stretch.text, allowance.matcher, [&](size_t begin, size_t end) {
      const Stretch piece = stretch.part(begin, end);
      is_last ? take(piece.text) : split(piece, allowance, take, index + 1);
    });
  }
};

/// GPT-2's words, as in the `ByteLevel` pre-tokenizer.
const Splitter& gpt2_words();

/// The last place where ASCII white space follows anything but white space, or zero.
size_t last_word_end(std::string_view text);

}  // namespace octavo
