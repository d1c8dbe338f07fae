#include <algorithm>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/bleu.h"

namespace octavo {
namespace {

/// Puts spaces around the first or the second byte of each pair that fits. Pairs do not overlap, as in a regex.
template <class Fits>
std::string set_apart(std::string_view text, size_t which, const Fits& fits) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at + 1 == text.size() || !fits(text[at], text[at + 1])) {
      result += text[at];
      continue;
    }
    result +=
        which == 0 ? std::string{' ', text[at], ' ', text[at + 1]} : std::string{text[at], ' ', text[at + 1], ' '};
    ++at;
  }
  return result;
}

std::string_view without_last_spaces(std::string_view line) {
  while (is_python_space(last_character(line))) line = line.substr(0, character_start(line, line.size() - 1));
  return line;
}

/// NIST's mteval-v13a: ASCII punctuation stands alone, apart from apostrophes, hyphens and the marks in numbers.
std::string with_punctuation_apart(std::string_view text) {
  constexpr std::string_view kAlone = "!\"#$%&()*+/:;<=>?@[\\]^_`{|}~";
  std::string spaced;
  for (const char byte : text) {
    spaced += kAlone.find(byte) == std::string_view::npos ? std::string{byte} : std::string{' ', byte, ' '};
  }
  const auto is_figure = [](char byte) { return byte >= '0' && byte <= '9'; };
  const auto is_point = [](char byte) { return byte == '.' || byte == ','; };
  spaced = set_apart(spaced, 1, [&](char first, char second) { return !is_figure(first) && is_point(second); });
  spaced = set_apart(spaced, 0, [&](char first, char second) { return is_point(first) && !is_figure(second); });
  return set_apart(spaced, 1, [&](char first, char second) { return is_figure(first) && second == '-'; }) + ' ';
}

/// The first range stands in sacreBLEU for U+20000 to U+2A6D6, but its escapes have only four digits. Scores must
/// match.
bool is_word_in_zh(char32_t character) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {
      {0x2001, 0x2a6d}, {0x2e80, 0x2fdf}, {0x2ff0, 0x303f}, {0x3100, 0x312f}, {0x31a0, 0x31ef},
      {0x3200, 0x4db5}, {0x4e00, 0x9fbb}, {0xf900, 0xfa2d}, {0xfa30, 0xfa6a}, {0xfa70, 0xfad9},
      {0xfe10, 0xfe1f}, {0xfe30, 0xfe4f}, {0xff00, 0xffef}};
  return std::ranges::any_of(kRanges,
                             [&](auto range) { return character >= range.first && character <= range.second; });
}

}  // namespace

std::string spaced_as_13a(std::string_view line) {
  std::string text = replace_all(replace_all(without_last_spaces(line), "<skipped>", ""), "-\n", "");
  for (const auto& [entity, mark] : {std::pair{"&quot;", "\""}, {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}}) {
    text = replace_all(text, entity, mark);
  }
  return with_punctuation_apart(' ' + text + ' ');
}

std::string spaced_as_zh(std::string_view line) {
  std::string text;
  for (line = without_last_spaces(line); !line.empty();) {
    const char32_t character = take_character(line);
    if (text.empty() && is_python_space(character)) continue;
    const std::string_view gap = is_word_in_zh(character) ? " " : "";
    append_utf8(character, text.append(gap));
    text += gap;
  }
  return with_punctuation_apart(text);
}

}  // namespace octavo
