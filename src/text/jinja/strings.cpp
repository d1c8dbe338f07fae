#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "text/characters.h"
#include "text/jinja/budget.h"
#include "text/utf8.h"

namespace octavo::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::string reversed(std::string_view text) { return {text.rbegin(), text.rend()}; }

/// The text less the characters at one end that `drops` holds for.
template <class Drops>
std::string_view drop_while(std::string_view text, Ends end, const Drops& drops) {
  while (!text.empty()) {
    Budget::spend(4);
    const size_t start = end == Ends::left ? 0 : character_start(text, text.size() - 1);
    std::string_view rest = text.substr(start);
    if (!drops(take_character(rest))) break;
    text = end == Ends::left ? rest : text.substr(0, start);
  }
  return text;
}

Items split_at_spaces(const TracedText& whole, int64_t most, Ends from) {
  std::string_view text = whole.bytes();
  Items parts;
  while (!(text = strip(text, from)).empty()) {
    const bool is_last = std::ssize(parts) == most;
    const std::string_view rest =
        is_last ? "" : drop_while(text, from, [](char32_t one) { return !is_python_space(one); });
    parts.emplace_back(whole.part(text.substr(from == Ends::left ? 0 : rest.size(), text.size() - rest.size())));
    text = rest;
  }
  return parts;
}

Items split_at(const TracedText& text, std::string_view separator, int64_t most, Ends from) {
  if (separator.empty()) reject("it splits at an empty separator");
  const bool back = from == Ends::right;
  const std::string source = back ? reversed(text.bytes()) : text.bytes();
  const std::string sought = back ? reversed(separator) : std::string(separator);
  Items parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::ssize(parts) == most ? text.size() : std::min(text.size(), locate(source, sought, start));
    parts.emplace_back(back ? text.part(text.size() - end, text.size() - start) : text.part(start, end));
    start = end + separator.size();
  }
  return parts;
}

}  // namespace

size_t cost_of(const TracedText& text) { return text.size() + text.insertions().size_bytes(); }

void append(TracedText& text, std::string_view own) {
  Budget::check_text(text.size() + own.size());
  Budget::spend(4 + own.size());
  text.append(own);
}

void append(TracedText& text, const TracedText& more) {
  Budget::check_text(text.size() + more.size());
  Budget::spend(4 + cost_of(more));
  text.append(more);
}

std::string abridge(std::string_view text) {
  constexpr size_t kLongest = 300;
  if (text.size() <= kLongest) return std::string(text);
  return std::string(text.substr(0, character_start(text, kLongest))) + "...";
}

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation_byte);
}

Items characters_of(const TracedText& text) {
  Items characters;
  for (std::string_view rest = text.bytes(); !rest.empty();) {
    Budget::spend(kStep);
    const size_t begin = text.size() - rest.size();
    take_character(rest);
    characters.emplace_back(text.part(begin, text.size() - rest.size()));
  }
  return characters;
}

size_t locate(std::string_view text, std::string_view part, size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNone : static_cast<const char*>(found) - text.data();
}

size_t locate_last(std::string_view text, std::string_view part) {
  const size_t at = locate(reversed(text), reversed(part));
  return at == kNone ? kNone : text.size() - at - part.size();
}

std::string_view strip(std::string_view text, Ends ends, const Value& characters) {
  const std::string_view set = characters.is_set() ? std::string_view(characters.text()) : "";
  const auto drops = [&](char32_t character) {
    if (!characters.is_set()) return is_python_space(character);
    Budget::spend(kStep / 4 + set.size());
    std::string bytes;
    append_utf8(character, bytes);
    return locate(set, bytes) != kNone;
  };
  if (ends != Ends::right) text = drop_while(text, Ends::left, drops);
  return ends == Ends::left ? text : drop_while(text, Ends::right, drops);
}

Items split(const TracedText& text, const Value& separator, int64_t most, Ends from) {
  Items parts = separator.is_set() ? split_at(text, separator.text(), most, from) : split_at_spaces(text, most, from);
  if (from == Ends::right) std::ranges::reverse(parts);
  return parts;
}

Items split_lines(const TracedText& whole, bool keep_ends) {
  std::string_view text = whole.bytes();
  Items lines;
  while (!text.empty()) {
    std::string_view rest = drop_while(text, Ends::left, [](char32_t one) { return !is_line_break(one); });
    const size_t bare = text.size() - rest.size();
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    if (!rest.empty()) take_character(rest);
    lines.emplace_back(whole.part(text.substr(0, keep_ends ? text.size() - rest.size() : bare)));
    text = rest;
  }
  return lines;
}

TracedText replace(const TracedText& whole, std::string_view old, const TracedText& fresh, int64_t most) {
  const std::string_view text = whole.bytes();
  TracedText result;
  size_t done = 0;
  for (size_t from = 0; most != 0 && from <= text.size(); most -= most > 0 ? 1 : 0) {
    const size_t at = locate(text, old, from);
    if (at == kNone) break;
    Budget::spend(kStep / 4);
    append(result, whole.part(done, at));
    append(result, fresh);
    done = at + old.size();
    from = old.empty() ? done + 1 : done;  // an empty string is found before each character
    while (from < text.size() && is_continuation_byte(text[from])) ++from;
  }
  append(result, whole.part(done, text.size()));
  return result;
}

TracedText escape_html(const TracedText& text) {
  static constexpr std::string_view kUnsafe = "&<>'\"";
  static constexpr const char* kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Budget::spend(4 * text.size());
  return text.rewritten([](std::string_view& rest, std::string& out) {
    const size_t index = kUnsafe.find(rest.front());
    out += index == kNone ? rest.substr(0, 1) : kEntities[index];
    rest.remove_prefix(1);
    Budget::check_text(out.size());
  });
}

}  // namespace octavo::jinja
