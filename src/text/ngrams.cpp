#include "text/ngrams.h"

#include <algorithm>

#include "text/utf8.h"

namespace octavo {

bool separates_words(char32_t character) {
  return is_white_space(character) || (character >= 0x1c && character <= 0x1f);
}

std::u32string visible_characters(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    if (const char32_t character = take_character(text); !separates_words(character)) characters += character;
  }
  return characters;
}

Ngrams ngrams_of(std::u32string_view units, size_t order) {
  Ngrams ngrams;
  for (size_t start = 0; start + order <= units.size(); ++start) ngrams.push_back(units.substr(start, order));
  std::ranges::sort(ngrams);
  return ngrams;
}

Ngrams either_of(const Ngrams& first, const Ngrams& second) {
  Ngrams either;
  std::ranges::set_union(first, second, std::back_inserter(either));
  return either;
}

int64_t count_shared(const Ngrams& first, const Ngrams& second) {
  Ngrams shared;
  std::ranges::set_intersection(first, second, std::back_inserter(shared));
  return std::ssize(shared);
}

}  // namespace octavo
