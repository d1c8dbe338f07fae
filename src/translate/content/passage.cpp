#include "translate/content/passage.h"

#include <utility>

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::content {

void Frame::append(const Frame& other) {
  for (const Slot& slot : other.slots) slots.push_back({bytes.size() + slot.offset, slot.passage});
  bytes += other.bytes;
}

size_t find_marker(std::string_view text, size_t from) {
  for (; from + kMarkerBytes <= text.size(); ++from) {
    if (text[from] != '\xef' && text[from] != '\xe1') continue;
    const std::string_view three = text.substr(from, kMarkerBytes);
    if (three == "\u1680" || (three >= "\ufff9" && three <= "\ufffc")) return from;
  }
  return text.size();
}

void Passage::add_text(std::string_view more) {
  for (size_t marker = find_marker(more); marker < more.size(); marker = find_marker(more)) {
    text += more.substr(0, marker);
    add_code({Code::Kind::mark, Frame::of(more.substr(marker, kMarkerBytes)), true});
    more.remove_prefix(marker + kMarkerBytes);
  }
  text += more;
}

void Passage::add_code(Code code) {
  append_utf8(static_cast<char32_t>(code.kind), text);
  codes.push_back(std::move(code));
}

void Passage::append(const Passage& other) {
  text += other.text;
  codes.insert(codes.end(), other.codes.begin(), other.codes.end());
}

std::string Passage::plain() const {
  std::string result;
  visit([&](std::string_view part) { result += part; },
        [&](const Code& code) {
          result += code.is_text ? code.frame.bytes : code.kind == Code::Kind::space ? " " : "";
        });
  return result;
}

Passage Passage::without_empty_lines() const {
  Passage result;
  Passage waiting;  // a line break, and white space after it
  bool has_begun = false;
  const auto fill_line = [&] {
    result.append(std::exchange(waiting, {}));
    has_begun = true;
  };
  visit(
      [&](std::string_view part) {
        if (!trim(part).empty()) fill_line();
        (waiting.codes.empty() ? result : waiting).text += part;
      },
      [&](const Code& code) {
        if (code.kind != Code::Kind::space || code.is_text) {
          fill_line();
          result.add_code(code);
        } else if (has_begun && waiting.codes.empty()) {
          waiting.add_code(code);
        }
      });
  return result;
}

bool has_words(std::string_view text) {
  while (!text.empty()) {
    if (const char32_t character = take_character(text); is_letter(character) && !is_attached(character)) return true;
  }
  return false;
}

}  // namespace octavo::content
