#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace octavo {

/// The offset of the first byte that starts no whole, valid character.
std::optional<size_t> find_invalid_utf8(std::string_view text);

/// Puts U+FFFD for each maximal invalid part, as Unicode recommends and as Rust and Python do.
std::string replace_invalid_utf8(std::string_view text);

void append_utf8(char32_t character, std::string& text);
std::string to_utf8(char32_t character);

/// Removes and returns the first character of valid text that is not empty.
char32_t take_character(std::string_view& text);

/// The same for inner loops, where the text is known to be valid and to go on.
inline char32_t next_character(const char*& at) {
  const auto lead = static_cast<unsigned char>(*at++);
  if (lead < 0x80) return lead;
  const int more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
  char32_t character = lead & (0x3fU >> more);
  for (int i = 0; i < more; ++i) character = character << 6 | (static_cast<unsigned char>(*at++) & 0x3fU);
  return character;
}

constexpr bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

/// The start of the character that holds the byte at `offset`, or the end of the text if that comes first.
size_t character_start(std::string_view text, size_t offset);

/// Unicode's White_Space property.
bool is_white_space(char32_t character);

}  // namespace octavo
