#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/regex.h"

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

/// The `Split` pre-tokenizer, if `pattern` is Llama 3's or Qwen's. Another could mean something else to PCRE2 than to
/// the library's Oniguruma, and would have other places to cut.
std::optional<Regex> split_step(std::string_view pattern);

std::string qwen_pattern();

/// `Metaspace` with `split`: each space mark starts a word.
Regex space_mark_step();

/// Whether word_step() and digit_step() end a word between two characters, and look across from neither side. They do
/// where ASCII white space follows anything but white space.
bool ends_gpt2_word(char32_t left, char32_t right);

/// The same for split_step(), where punctuation takes the line ends after it, and a line end joins no later word.
bool ends_llama3_word(char32_t left, char32_t right);

/// Whether `\w` takes it in the library, for an added token's `single_word`. An empty string is no character.
bool is_word_character(std::string_view character);

/// The last place where ends_gpt2_word() holds, or zero.
size_t last_word_end(std::string_view text);

}  // namespace octavo
