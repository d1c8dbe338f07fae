#include "text/jinja/letter_case.h"

#include <utf8proc.h>

#include <array>

#include "text/characters.h"
#include "text/jinja/budget.h"
#include "text/utf8.h"

namespace octavo::jinja {
namespace {

utf8proc_category_t category_of(char32_t character) { return utf8proc_category(static_cast<int32_t>(character)); }

bool is_cased(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

/// Some small letters, such as ß, have no capital but that of the letters that they fold to.
void append_capital(char32_t character, bool starts_word, std::string& text) {
  const auto code = static_cast<int32_t>(character);
  std::array<int32_t, 4> letters{};
  auto count = utf8proc_decompose_char(code, letters.data(), letters.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || category_of(character) == UTF8PROC_CATEGORY_LU) {
    letters[0] = code;
    count = 1;
  }
  append_utf8(starts_word ? utf8proc_totitle(letters[0]) : utf8proc_toupper(letters[0]), text);
  for (int i = 1; i < count; ++i) append_utf8(starts_word ? letters[i] : utf8proc_toupper(letters[i]), text);
}

/// Marks and the punctuation that may stand inside a word.
bool is_passed_over(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_LM || category == UTF8PROC_CATEGORY_SK || is_one_of(character, U"'.:·‘’");
}

bool starts_with_letter(std::string_view text) {
  while (!text.empty()) {
    if (const char32_t character = take_character(text); !is_passed_over(character)) return is_cased(character);
  }
  return false;
}

void append_small(bool follows_letter, char32_t character, std::string_view rest, std::string& text) {
  if (character == U'İ') {
    text += "i\u0307";
  } else if (character == U'Σ' && follows_letter && !starts_with_letter(rest)) {
    text += "ς";
  } else {
    append_utf8(utf8proc_tolower(static_cast<int32_t>(character)), text);
  }
}

bool follows_break(char32_t previous) { return is_python_space(previous) || is_one_of(previous, U"-({[<"); }

}  // namespace

TracedText change_case(const TracedText& text, Case wanted) {
  Budget::spend(kStep / 2 * text.size());
  bool follows_letter = false;
  char32_t previous = ' ';
  return text.rewritten([&](std::string_view& rest, std::string& result) {
    const char32_t character = take_character(rest);
    if (wanted == Case::upper || (wanted == Case::heading && follows_break(previous))) {
      append_capital(character, false, result);
    } else if ((wanted == Case::sentence && result.empty()) || (wanted == Case::title && !is_cased(previous))) {
      append_capital(character, true, result);
    } else {
      append_small(follows_letter, character, rest, result);
    }
    previous = character;
    if (!is_passed_over(character)) follows_letter = is_cased(character);
  });
}

bool has_case(std::string_view text, Case wanted) {
  Budget::spend(kStep / 4 * text.size());
  const utf8proc_category_t category = wanted == Case::lower ? UTF8PROC_CATEGORY_LL : UTF8PROC_CATEGORY_LU;
  bool has_letter = false;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    if (!is_cased(character)) continue;
    if (category_of(character) != category) return false;
    has_letter = true;
  }
  return has_letter;
}

}  // namespace octavo::jinja
