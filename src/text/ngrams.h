#pragma once

// What BLEU and chrF count. A unit is a character, or the number of a word.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

/// As Python's `str.split` has it, which also parts words at four control characters.
bool separates_words(char32_t character);

/// The characters of valid UTF-8, less those that separate words.
std::u32string visible_characters(std::string_view text);

/// Sorted, and each as often as it occurs. They are views of `units`.
using Ngrams = std::vector<std::u32string_view>;
Ngrams ngrams_of(std::u32string_view units, size_t order);

/// Each as often as the one that has more of it.
Ngrams either_of(const Ngrams& first, const Ngrams& second);
/// Each counts as often as the one that has fewer of it.
int64_t count_shared(const Ngrams& first, const Ngrams& second);

}  // namespace octavo
