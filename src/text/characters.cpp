#include "text/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "text/utf8.h"

namespace octavo {
namespace {

utf8proc_category_t category_of(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character));
}

bool is_visible_ascii(char byte) { return byte > ' ' && byte < 0x7f; }

}  // namespace

char32_t first_character(std::string_view text) { return text.empty() ? 0 : take_character(text); }

char32_t last_character(std::string_view text) {
  return text.empty() ? 0 : first_character(text.substr(character_start(text, text.size() - 1)));
}

bool is_one_of(std::string_view word, std::string_view words) {
  if (word.empty() || word.find(' ') != std::string_view::npos) return false;
  for (size_t at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    if (words[at - 1] == ' ' && words[at + word.size()] == ' ') return true;
  }
  return false;
}

bool is_letter(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_ME;
}

bool is_lower_case(char32_t character) { return category_of(character) == UTF8PROC_CATEGORY_LL; }

bool is_digit(char32_t character) { return category_of(character) == UTF8PROC_CATEGORY_ND; }

bool is_attached(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  const bool is_skin_tone = character >= 0x1f3fb && character <= 0x1f3ff;
  return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) || character == 0x200d || is_skin_tone;
}

bool is_unspaced(char32_t character) {
  const auto within = [&](char32_t first, char32_t last) { return character >= first && character <= last; };
  return within(0x3001, 0x30ff) || within(0x3400, 0x9fff) || within(0xf900, 0xfaff) || within(0xff01, 0xff9f) ||
         within(0x20000, 0x3ffff);
}

bool is_line_break(char32_t character) { return is_one_of(character, U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"); }

bool is_python_space(char32_t character) {
  return is_white_space(character) || (character >= 0x1c && character <= 0x1f);
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

std::string upper_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return text;
}

std::string replace_all(std::string_view text, std::string_view part, std::string_view other) {
  std::string result;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    result.append(text.substr(0, at)).append(other);
    text.remove_prefix(at + part.size());
  }
  return result.append(text);
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view word = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

std::string without_byte_order_marks(std::string_view text) { return replace_all(text, "\ufeff", ""); }

std::string_view trim_start(std::string_view text) {
  while (is_white_space(first_character(text))) take_character(text);
  return text;
}

std::string_view trim(std::string_view text) {
  if (text.empty() || (is_visible_ascii(text.front()) && is_visible_ascii(text.back()))) return text;
  text = trim_start(text);
  while (is_white_space(last_character(text))) text = text.substr(0, character_start(text, text.size() - 1));
  return text;
}

}  // namespace octavo
