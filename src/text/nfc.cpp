#include "text/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/utf8.h"

namespace octavo {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

/// Characters from Unicode 10 to 15 that would reorder or compose, and that the library leaves alone. U+11A7 is here
/// because utf8proc takes it for a final consonant, and drops it after a syllable.
constexpr auto kInert = std::to_array<Range>(
    {{0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},   {0x1715, 0x1715},   {0x1abf, 0x1ace},
     {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},   {0x10d24, 0x10d27}, {0x10eab, 0x10eac}, {0x10efd, 0x10eff},
     {0x10f46, 0x10f50}, {0x10f82, 0x10f85}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e},
     {0x11839, 0x1183a}, {0x11930, 0x11943}, {0x119e0, 0x119e0}, {0x11a34, 0x11a34}, {0x11a47, 0x11a47},
     {0x11a99, 0x11a99}, {0x11d42, 0x11d45}, {0x11d97, 0x11d97}, {0x11f41, 0x11f42}, {0x16ff0, 0x16ff1},
     {0x1e08f, 0x1e08f}, {0x1e130, 0x1e136}, {0x1e2ae, 0x1e2ae}, {0x1e2ec, 0x1e2ef}, {0x1e4ec, 0x1e4ef}});

bool is_inert(char32_t character) {
  const auto* range = std::ranges::lower_bound(kInert, character, {}, &Range::last);
  return range != kInert.end() && range->first <= character;
}

int combining_class(int32_t character) { return utf8proc_get_property(character)->combining_class; }

void append_decomposed(char32_t character, std::vector<int32_t>& characters) {
  std::array<int32_t, 4> parts{};  // no canonical decomposition is longer
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(static_cast<int32_t>(character), parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  characters.insert(characters.end(), parts.begin(), parts.begin() + count);
}

/// Moves decomposed characters to the end of `text`.
void compose(std::vector<int32_t>& characters, std::string& text) {
  // utf8proc's own sort is quadratic in a run of marks.
  for (auto first = characters.begin(); first != characters.end();) {
    const auto last = std::find_if(first, characters.end(), [](int32_t one) { return combining_class(one) == 0; });
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = std::find_if(last, characters.end(), combining_class);
  }
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);  // NOLINT(*EnumCast*)
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), kOptions));
  for (const int32_t character : characters) append_utf8(static_cast<char32_t>(character), text);
  characters.clear();
}

bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

}  // namespace

std::string to_nfc(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> characters;
  while (!text.empty()) {
    // Of a run of ASCII, only the last character can take a mark.
    const auto ascii = static_cast<size_t>(std::ranges::find_if_not(text, is_ascii) - text.begin());
    const size_t settled = ascii == 0 ? 0 : ascii - 1;
    result += text.substr(0, settled);
    text.remove_prefix(settled);
    do {
      if (const char32_t character = take_character(text); is_inert(character)) {
        compose(characters, result);
        append_utf8(character, result);
      } else {
        append_decomposed(character, characters);
      }
    } while (!text.empty() && !is_ascii(text.front()));
    compose(characters, result);
  }
  return result;
}

}  // namespace octavo
