#include "text/jinja/print.h"

#include <utf8proc.h>

#include <charconv>
#include <cmath>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace octavo::jinja {
namespace {

bool is_printable(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

TracedText quote(const TracedText& text) {
  Budget::spend(kStep / 2 * text.size());
  const auto has = [&](char byte) { return text.bytes().find(byte) != std::string::npos; };
  const std::string mark = has('\'') && !has('"') ? "\"" : "'";
  TracedText result(mark);
  result.append(text.rewritten([&](std::string_view& rest, std::string& out) {
    if (rest.starts_with(mark) || rest.starts_with('\\')) out += '\\';
    const char32_t character = take_character(rest);
    const uint32_t code = character;
    if (is_printable(character)) {
      append_utf8(character, out);
    } else if (const size_t index = std::u32string_view(U"\t\n\r").find(character); index < 3) {
      out += {'\\', "tnr"[index]};
    } else if (code < 0x100) {
      out += fmt::format("\\x{:02x}", code);
    } else {
      out += code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  }));
  return std::move(result.append(mark));
}

std::string print_real(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// Python's repr().
void represent(const Value& value, TracedText& out) {
  Budget::spend(2 * kStep);
  const char* separator = "";
  switch (value.kind()) {
    case Kind::undefined: return append(out, "Undefined");
    case Kind::none: return append(out, "None");
    case Kind::boolean: return append(out, value.is_true() ? "True" : "False");
    case Kind::integer: return append(out, std::to_string(value.integer()));
    case Kind::real: return append(out, print_real(value.real()));
    case Kind::string: return append(out, quote(value.traced()));
    case Kind::markup: return append(out.append("Markup("), quote(value.traced()).append(")"));
    case Kind::list:
    case Kind::tuple:
      out.append(value.is(Kind::list) ? "[" : "(");
      for (const Value& item : value.items()) represent(item, out.append(std::exchange(separator, ", ")));
      if (value.is(Kind::list)) return append(out, "]");
      return append(out, value.items().size() == 1 ? ",)" : ")");
    case Kind::dict:
      out.append("{");
      for (const auto& [key, item] : value.entries()) {
        represent(key, out.append(std::exchange(separator, ", ")));
        represent(item, out.append(": "));
      }
      return append(out, "}");
    default: reject("printing {} is not supported", value.describe());
  }
}

const Value& field_of(std::string_view name, const Arguments& arguments, size_t& next) {
  size_t index = 0;
  if (name.empty()) {
    index = next++;
  } else if (const auto read = std::from_chars(name.begin(), name.end(), index);
             read.ptr != name.end() || read.ec != std::errc()) {
    if (const Value* value = find(arguments.named, name)) return *value;
    reject("the format field `{{{}}}` is not supported, or has no argument", abridge(name));
  }
  if (index >= arguments.positional.size()) reject("a format has more fields than arguments");
  return arguments.positional[index];
}

}  // namespace

TracedText to_text(const Value& value) {
  if (value.is_text()) return value.traced();
  TracedText text;
  if (!value.is(Kind::undefined)) represent(value, text);
  return text;
}

TracedText format_percent(const TracedText& format, const Items& values) {
  std::string_view pattern = format.bytes();
  TracedText result;
  auto next = values.begin();
  for (size_t at = pattern.find('%'); at != std::string_view::npos; at = pattern.find('%')) {
    append(result, format.part(pattern.substr(0, at)));
    const std::string_view field = pattern.substr(at, 2);
    if (field != "%%" && field != "%s" && field != "%r" && field != "%d") {
      reject("the format `{}` is not supported", abridge(pattern.substr(at)));
    }
    if (field != "%%" && next == values.end()) reject("a format has more fields than arguments");
    if (field == "%r") {
      represent(*next++, result);
    } else {
      append(result, field == "%%" ? format.part(field.substr(1))
                                   : to_text(field == "%d" ? Value(next++->integer()) : *next++));
    }
    pattern.remove_prefix(at + 2);
  }
  if (next != values.end()) reject("a format has fewer fields than arguments");
  append(result, format.part(pattern));
  return result;
}

TracedText format_braces(const TracedText& format, const Arguments& arguments) {
  std::string_view pattern = format.bytes();
  TracedText result;
  size_t next = 0;
  for (size_t at = pattern.find_first_of("{}"); at != std::string_view::npos; at = pattern.find_first_of("{}")) {
    const bool is_doubled = at + 1 < pattern.size() && pattern[at + 1] == pattern[at];
    const size_t end = is_doubled ? at + 1 : pattern.find('}', at);
    if (end == at || end == std::string_view::npos) reject("a format has a lone `{}`", pattern[at]);
    append(result, format.part(pattern.substr(0, is_doubled ? end : at)));
    if (!is_doubled) append(result, to_text(field_of(pattern.substr(at + 1, end - at - 1), arguments, next)));
    pattern.remove_prefix(end + 1);
  }
  append(result, format.part(pattern));
  return result;
}

}  // namespace octavo::jinja
