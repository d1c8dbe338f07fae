#include <cmark-gfm.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <memory>
#include <unordered_map>

#include "text/characters.h"
#include "text/utf8.h"
#include "translate/formats/markup.h"

namespace octavo::content {
namespace {

constexpr size_t kLongestEntity = 40;

/// cmark has HTML 5's table.
std::string named_entity(std::string_view entity) {
  thread_local std::unordered_map<std::string, std::string> known;
  std::string text(entity);
  if (const auto found = known.find(text); found != known.end()) return found->second;
  if (!std::ranges::all_of(entity.substr(1, entity.size() - 2),
                           [](unsigned char byte) { return std::isalnum(byte) != 0; }))
    return text;
  const std::unique_ptr<cmark_node, void (*)(cmark_node*)> document(
      cmark_parse_document(entity.data(), entity.size(), 0), cmark_node_free);
  const char* literal = cmark_node_get_literal(cmark_node_first_child(cmark_node_first_child(document.get())));
  return literal == nullptr || literal == entity ? text : known.emplace(text, literal).first->second;
}

std::string decoded(std::string_view entity) {
  if (entity[1] != '#') return named_entity(entity);
  const bool is_hex = entity[2] == 'x' || entity[2] == 'X';
  uint32_t number = 0;
  const bool is_number =
      std::from_chars(entity.begin() + (is_hex ? 3 : 2), entity.end(), number, is_hex ? 16 : 10).ptr ==
      entity.end() - 1;
  const bool is_character = number > 0 && number <= 0x10ffff && (number < 0xd800 || number > 0xdfff);
  return is_number && is_character ? to_utf8(number) : std::string(entity);
}

}  // namespace

std::string decode_entities(std::string_view text) {
  std::string result;
  for (size_t start = text.find('&'); start != std::string_view::npos; start = text.find('&')) {
    result += text.substr(0, start);
    const std::string_view near = text.substr(start, kLongestEntity);
    const size_t end = near.find_first_of(";&", 1);
    const bool is_entity = end != std::string_view::npos && near[end] == ';';
    result += is_entity ? decoded(near.substr(0, end + 1)) : "&";
    text.remove_prefix(start + (is_entity ? end + 1 : 1));
  }
  return result.append(text);
}

std::string escape_text(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    if (character == U'&' || character == U'<' || character == U'>') {
      result += character == U'&' ? "&amp;" : character == U'<' ? "&lt;" : "&gt;";
    } else if (character >= U' ' ? character != 0xfffe && character != 0xffff : is_one_of(character, U"\t\n\r")) {
      append_utf8(character, result);
    }
  }
  return result;
}

std::string escape_attribute(std::string_view text) {
  return replace_all(replace_all(escape_text(text), "\"", "&quot;"), "'", "&#39;");
}

}  // namespace octavo::content
