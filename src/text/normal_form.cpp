#include "text/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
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

/// Those that came after Unicode 9 with a compatibility decomposition.
constexpr auto kNewVariants = std::to_array<Range>({{0x32ff, 0x32ff},
                                                    {0xa7f1, 0xa7f4},
                                                    {0xab69, 0xab69},
                                                    {0x10781, 0x107ba},
                                                    {0x1ccd6, 0x1ccf9},
                                                    {0x1e030, 0x1e06d},
                                                    {0x1f16c, 0x1f16c},
                                                    {0x1fbf0, 0x1fbf9}});

bool is_within(std::span<const Range> ranges, char32_t character) {
  const auto range = std::ranges::lower_bound(ranges, character, {}, &Range::last);
  return range != ranges.end() && range->first <= character;
}

int combining_class(int32_t character) { return utf8proc_get_property(character)->combining_class; }

struct Decomposition {
  Decomposition(char32_t character, NormalForm form) {
    const bool compatible = form.compatible && !is_within(kNewVariants, character);
    const auto options = static_cast<utf8proc_option_t>(  // NOLINT(*EnumCast*)
        UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
    size = utf8proc_decompose_char(static_cast<int32_t>(character), parts.data(), std::ssize(parts), options, nullptr);
  }

  /// Only marks are reordered, and only they and Hangul's vowels and final consonants compose with what is before.
  bool starts_segment() const {
    const utf8proc_category_t category = utf8proc_category(parts[0]);
    const bool is_mark = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
    return !is_mark && (parts[0] < 0x1161 || parts[0] > 0x11c2);
  }

  std::array<int32_t, 18> parts;  // as long as that of U+FDFA
  utf8proc_ssize_t size;
};

/// Moves decomposed characters to the end of `text`.
void finish_form(std::vector<int32_t>& characters, NormalForm form, std::string& text) {
  // utf8proc's own sort is quadratic in a run of marks.
  for (auto first = characters.begin(); first != characters.end();) {
    const auto last = std::find_if(first, characters.end(), [](int32_t one) { return combining_class(one) == 0; });
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = std::find_if(last, characters.end(), combining_class);
  }
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);  // NOLINT(*EnumCast*)
  if (form.composed) characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), kOptions));
  for (const int32_t character : characters) append_utf8(static_cast<char32_t>(character), text);
  characters.clear();
}

}  // namespace

std::string to_normal_form(std::string_view text, NormalForm form) {
  std::string result;
  thread_local std::vector<int32_t> characters;  // most texts are one segment, and too short to repay an allocation
  characters.clear();
  while (!text.empty()) {
    if (const char32_t character = take_character(text); is_within(kInert, character)) {
      finish_form(characters, form, result);
      append_utf8(character, result);
    } else {
      const Decomposition decomposition(character, form);
      characters.insert(characters.end(), decomposition.parts.begin(),
                        decomposition.parts.begin() + decomposition.size);
    }
  }
  finish_form(characters, form, result);
  return result;
}

bool starts_segment(char32_t character, NormalForm form) {
  return character < 0x80 || Decomposition(character, form).starts_segment();
}

std::string_view first_unsettled_segment(std::string_view text, NormalForm form) {
  const char* start = text.data();
  const char* const end = start + text.size();
  bool is_settled = true;
  for (const char* at = start; at != end;) {
    const char* here = at;
    const char32_t character = next_character(at);
    bool starts = true;
    bool stays = true;
    if (character >= 0x80) {
      const Decomposition decomposition(character, form);
      starts = decomposition.starts_segment();
      stays = starts && static_cast<char32_t>(decomposition.parts[0]) == character;
    }
    if (starts && !is_settled) return {start, here};
    if (starts) start = here;
    is_settled = stays;
  }
  return {is_settled ? end : start, end};
}

bool may_compose(char32_t character, NormalForm form) {
  constexpr char32_t kComposedEnd = 0x20000;
  static const std::vector<bool> bases = [] {
    std::vector<bool> found(kComposedEnd);
    for (char32_t one = 0; one < kComposedEnd; ++one) {
      if (const Decomposition decomposition(one, {}); decomposition.size > 1) found[decomposition.parts[0]] = true;
    }
    return found;
  }();
  const auto base = static_cast<char32_t>(Decomposition(character, form).parts[0]);
  return form.composed && base < kComposedEnd && bases[base];
}

}  // namespace octavo
