#include "translate/content/words.h"

#include <utf8proc.h>

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::content {
namespace {

/// Thai, Lao, Burmese and Khmer put no spaces between words either.
bool stands_alone(char32_t character) {
  return is_unspaced(character) || (character >= 0xe00 && character <= 0xeff) ||
         (character >= 0x1000 && character <= 0x109f) || (character >= 0x1780 && character <= 0x17ff);
}

bool joins(char32_t character) { return (is_letter(character) || is_digit(character)) && !stands_alone(character); }

char32_t in_case(char32_t character, bool upper) {
  return static_cast<char32_t>((upper ? utf8proc_totitle : utf8proc_tolower)(static_cast<utf8proc_int32_t>(character)));
}

}  // namespace

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = trim_start(text); !text.empty();) {
    std::string_view rest = text;
    const bool is_run = joins(take_character(rest));
    while (!rest.empty() && (is_attached(first_character(rest)) || (is_run && joins(first_character(rest)))))
      take_character(rest);
    words.push_back(text.substr(0, text.size() - rest.size()));
    text = trim_start(rest);
  }
  return words;
}

bool is_word(std::string_view word) { return is_letter(first_character(word)) || is_digit(first_character(word)); }

std::string folded(std::string_view text) {
  std::string result;
  while (!text.empty()) append_utf8(in_case(take_character(text), false), result);
  return result;
}

std::string with_first_case(std::string_view text, bool upper) {
  if (text.empty()) return {};
  std::string first = to_utf8(in_case(take_character(text), upper));
  return first.append(text);
}

}  // namespace octavo::content
