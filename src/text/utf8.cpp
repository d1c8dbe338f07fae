#include "text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace octavo {
namespace {

struct Sequence {
  size_t length;  ///< of the character, or of as much as could have begun one
  bool valid;
};

/// Follows table 3-7 of the Unicode standard, which rules out overlong forms, surrogates and all above U+10FFFF.
Sequence sequence_at(std::string_view text, size_t at) {
  const auto lead = static_cast<uint8_t>(text[at]);
  if (lead < 0xc2 || lead > 0xf4) return {1, lead < 0x80};
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < length; ++i) {
    if (at + i == text.size()) return {i, false};
    const auto byte = static_cast<uint8_t>(text[at + i]);
    if (byte < low || byte > high) return {i, false};
    low = 0x80;
    high = 0xbf;
  }
  return {length, true};
}

bool has_eight_ascii_at(std::string_view text, size_t at) {
  uint64_t bytes = 0;
  if (at + sizeof(bytes) > text.size()) return false;
  std::memcpy(&bytes, text.data() + at, sizeof(bytes));
  return (bytes & 0x8080808080808080U) == 0;
}

}  // namespace

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Sequence sequence = has_eight_ascii_at(text, at) ? Sequence{8, true} : sequence_at(text, at);
    if (!sequence.valid) return at;
    at += sequence.length;
  }
  return std::nullopt;
}

std::string replace_invalid_utf8(std::string_view text) {
  std::string result;
  while (const std::optional<size_t> invalid = find_invalid_utf8(text)) {
    result += text.substr(0, *invalid);
    result += "\xef\xbf\xbd";
    text.remove_prefix(*invalid + sequence_at(text, *invalid).length);
  }
  return result += text;
}

void append_utf8(char32_t character, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

std::string to_utf8(char32_t character) {
  std::string text;
  append_utf8(character, text);
  return text;
}

char32_t take_character(std::string_view& text) {
  utf8proc_int32_t character = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  text.remove_prefix(std::max<utf8proc_ssize_t>(1, utf8proc_iterate(bytes, std::ssize(text), &character)));
  return static_cast<char32_t>(character);
}

size_t character_start(std::string_view text, size_t offset) {
  if (offset >= text.size()) return text.size();
  while (offset > 0 && is_continuation_byte(text[offset])) --offset;
  return offset;
}

bool is_white_space(char32_t character) {
  if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return character == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

}  // namespace octavo
