#pragma once

// Kinds of characters, for dividing valid UTF-8 into sentences and their parts.

#include <string>
#include <string_view>

namespace octavo {

constexpr std::u32string_view kStops = U".!?…‼⁇⁈⁉؟۔।॥։።。！？．｡";
constexpr std::u32string_view kClosers = U"\"'”’“‘»«›‹)]}」』）】〉》］";

/// Zero for an empty text.
char32_t first_character(std::string_view text);
char32_t last_character(std::string_view text);

constexpr bool is_one_of(char32_t character, std::u32string_view set) {
  return set.find(character) != std::u32string_view::npos;
}

/// Whether `word` is one of `words`, each of which stands between two spaces.
bool is_one_of(std::string_view word, std::string_view words);

bool is_letter(char32_t character);
bool is_lower_case(char32_t character);
bool is_digit(char32_t character);
/// An accent, a joiner or the like, which belongs to the character before it.
bool is_attached(char32_t character);
/// Of Chinese or Japanese, which put no spaces between words. Their punctuation counts too.
bool is_unspaced(char32_t character);
/// Whatever some program takes for the end of a line.
bool is_line_break(char32_t character);
/// White space as Python has it, which counts four control characters too.
bool is_python_space(char32_t character);

/// These two change ASCII letters alone.
std::string lower_case(std::string text);
std::string upper_case(std::string text);

std::string replace_all(std::string_view text, std::string_view part, std::string_view other);
/// Removes and returns what comes before the first separator.
std::string_view take_until(std::string_view& text, char separator);
/// Joining files leaves some in the middle.
std::string without_byte_order_marks(std::string_view text);

std::string_view trim_start(std::string_view text);
/// Without white space at either end. It is a part of `text` even if it is empty.
std::string_view trim(std::string_view text);

}  // namespace octavo
