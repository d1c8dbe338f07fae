#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "text/regex.h"

namespace octavo {

/// Splits text into the words that merges stay within. Each step cuts every piece of the step before it at both ends
/// of its matches.
struct PreTokenizer {
  std::vector<Regex> steps;

  /// Calls `take` with each word of valid UTF-8 text, in order.
  template <class Take>
  void split(std::string_view text, const Take& take, size_t step = 0) const {
    if (text.empty()) return;
    if (step == steps.size()) return take(text);
    while (const auto match = steps[step].find(text)) {
      const auto before = static_cast<size_t>(match->data() - text.data());
      split(text.substr(0, before), take, step + 1);
      split(*match, take, step + 1);
      text.remove_prefix(before + match->size());
    }
    split(text, take, step + 1);
  }
};

/// GPT-2's words, as in the `ByteLevel` pre-tokenizer.
Regex word_step();

/// The `Digits` pre-tokenizer: each digit, or each run of them.
Regex digit_step(bool individual);

/// The last place where ASCII white space follows anything but white space, or zero. Every step above ends a word
/// there, and none looks across it from either side, so the text may be cut there.
size_t last_word_end(std::string_view text);

}  // namespace octavo
