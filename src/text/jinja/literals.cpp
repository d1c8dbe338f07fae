#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "text/jinja/lexer.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace octavo::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

/// `source` starts after the backslash, and is not empty.
void take_escape(std::string_view& source, std::string& text) {
  const char letter = source.front();
  if (const size_t index = std::string_view("\\'\"abfnrtv\n").find(letter); index != kNone) {
    if (letter != '\n') text += "\\'\"\a\b\f\n\r\t\v"[index];
    return source.remove_prefix(1);
  }
  const bool is_octal = letter >= '0' && letter <= '7';
  const size_t form = std::string_view("xuU").find(letter);
  if (!is_octal && form == kNone) {
    if (letter == 'N') reject("the escape \\N is not supported");
    text += '\\';
    return;
  }
  const size_t width = is_octal ? 3 : size_t{2} << form;
  if (!is_octal) source.remove_prefix(1);
  const std::string_view digits = source.substr(0, width);
  uint32_t code = 0;
  const size_t count = std::from_chars(digits.begin(), digits.end(), code, is_octal ? 8 : 16).ptr - digits.begin();
  if ((!is_octal && count != width) || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
    reject("an escape \\{} gives no character", letter);
  }
  append_utf8(code, text);
  source.remove_prefix(count);
}

/// Where a run of digits ends that starts at `at`; if there is none, `otherwise`.
size_t end_of_digits(std::string_view source, size_t at, size_t otherwise) {
  if (at >= source.size() || source[at] < '0' || source[at] > '9') return otherwise;
  return std::min(source.size(), source.find_first_not_of("0123456789_", at));
}

template <class Number>
Value parse(std::string digits) {
  std::erase(digits, '_');
  Number number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    reject("the number {} does not fit in 64 bits", abridge(digits));
  }
  return number;
}

}  // namespace

Value take_string(std::string_view& source) {
  const char quote = source.front();
  source.remove_prefix(1);
  std::string text;
  while (!source.empty()) {
    const char byte = source.front();
    source.remove_prefix(1);
    if (byte == quote) return text;
    if (byte == '\\' && !source.empty()) {
      take_escape(source, text);
    } else {
      text += byte;
    }
  }
  reject("a string is never closed");
}

Value take_number(std::string_view& source, bool may_be_real) {
  const auto is_one_of = [&](size_t at, std::string_view set) {
    return may_be_real && at < source.size() && set.find(source[at]) != kNone;
  };
  const size_t whole = end_of_digits(source, 0, 0);
  size_t end = is_one_of(whole, ".") ? end_of_digits(source, whole + 1, whole) : whole;
  if (is_one_of(end, "eE")) end = end_of_digits(source, end + (is_one_of(end + 1, "+-") ? 2 : 1), end);
  const std::string digits(source.substr(0, end));
  source.remove_prefix(end);
  return end == whole ? parse<int64_t>(digits) : parse<double>(digits);
}

}  // namespace octavo::jinja
