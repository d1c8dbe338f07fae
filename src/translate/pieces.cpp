#include "translate/pieces.h"

#include <language_table.h>

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo {
namespace {

constexpr std::u32string_view kPauses = U",;:—–،؛、，；：";

/// How good a place it is between these two for a cut. Higher is better.
int rank_of_cut(char32_t previous, char32_t next) {
  if (is_attached(next) || previous == 0x200d || is_stop(next) || is_one_of(next, kPauses)) return 0;
  const bool is_open = is_white_space(next) || (is_unspaced(previous) && !is_one_of(next, kClosers));
  if (is_line_break(next) || (is_open && is_stop(previous))) return 4;
  if (is_open && is_one_of(previous, kPauses)) return 3;
  return is_white_space(next) ? 2 : 1;
}

size_t first_cut(std::string_view text, size_t most_bytes) {
  const size_t aim = text.size() / ((text.size() + most_bytes - 1) / most_bytes);
  std::string_view rest = text;
  char32_t previous = take_character(rest);
  size_t cut = text.size() - rest.size();
  std::tuple<int, size_t> best{-1, 0};
  for (size_t at = cut; at <= most_bytes && !rest.empty(); at = text.size() - rest.size()) {
    const char32_t next = take_character(rest);
    const bool leaves_a_scrap = std::min(at, text.size() - at) < most_bytes / 4;
    const int rank = std::min(rank_of_cut(previous, next), leaves_a_scrap ? 1 : INT32_MAX);
    const std::tuple merit{rank, SIZE_MAX - (std::max(at, aim) - std::min(at, aim))};
    if (merit > best) std::tie(best, cut) = std::tuple{merit, at};
    previous = next;
  }
  return cut;
}

}  // namespace

bool is_stop(char32_t character) {
  // Unicode leaves out the ellipsis and the stops of Tibetan and, before its version 15.1, of Khmer.
  return is_one_of(character, U"…།༎។៕") || std::ranges::binary_search(language_table::kSentenceTerminals, character);
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::string_view rest = text; !rest.empty();) {
    while (rest.size() > 1 && is_printable_ascii(rest.front())) rest.remove_prefix(1);
    const char32_t character = take_character(rest);
    if (!rest.empty() && !(is_line_break(character) && is_white_space(character))) continue;
    if (const std::string_view line = trim(text.substr(0, text.size() - rest.size())); !line.empty())
      lines.push_back(line);
    text = rest;
  }
  return lines;
}

std::string on_one_line(std::string_view text) {
  std::string joined;
  for (const std::string_view line : split_lines(text)) {
    if (!joined.empty() && !(is_unspaced(last_character(joined)) && is_unspaced(first_character(line)))) joined += ' ';
    joined += line;
  }
  return joined;
}

std::vector<std::string_view> split_paragraphs(std::string_view text) {
  std::vector<std::string_view> paragraphs;
  for (const std::string_view line : split_lines(text)) {
    if (!paragraphs.empty()) {
      std::string_view& last = paragraphs.back();
      const std::string_view gap(last.end(), line.begin());
      if (std::max(std::ranges::count(gap, '\n'), std::ranges::count(gap, '\r')) == 1) {
        last = {last.begin(), line.end()};
        continue;
      }
    }
    paragraphs.push_back(line);
  }
  return paragraphs;
}

std::vector<std::string_view> split_to_fit(std::string_view text, size_t most_bytes) {
  std::vector<std::string_view> parts;
  for (text = trim(text); !text.empty();) {
    const size_t cut = text.size() <= most_bytes ? text.size() : first_cut(text, std::max<size_t>(most_bytes, 1));
    parts.push_back(trim(text.substr(0, cut)));
    text = trim_start(text.substr(cut));
  }
  return parts;
}

}  // namespace octavo
