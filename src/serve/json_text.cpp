#include "serve/json_text.h"

#include <fmt/core.h>

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::serve {

std::string json_string(std::string_view text) {
  if (find_invalid_utf8(text)) return json_string(replace_invalid_utf8(text));
  std::string quoted = "\"";
  while (!text.empty()) {
    const char32_t character = take_character(text);
    if (character == '\n') {
      quoted += "\\n";
    } else if (character < 0x20 || is_line_break(character)) {  // some readers of events split lines at U+2028 too
      quoted += fmt::format("\\u{:04x}", static_cast<unsigned>(character));
    } else {
      if (character == '"' || character == '\\') quoted += '\\';
      append_utf8(character, quoted);
    }
  }
  quoted += '"';
  return quoted;
}

void add_item(std::string& items, std::string_view item) {
  if (!items.empty()) items += ',';
  items += item;
}

}  // namespace octavo::serve
