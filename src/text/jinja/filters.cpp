#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/json.h"
#include "text/jinja/letter_case.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

Value as_text(const Value& value) { return value.is_text() ? value : Value(to_text(value)); }

template <class Number>
std::optional<Number> parse_number(const Value& value) {
  std::string_view text = strip(value.text(), Ends::both);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> real_of(const Value& value) {
  if (value.is_text()) return parse_number<double>(value);
  if (value.is_number() || value.is(Kind::undefined)) return value.real();
  return std::nullopt;
}

Value to_real(const Value& value, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  if (const std::optional<double> number = real_of(value)) return *number;
  return fallback.is_given() ? fallback : 0.0;
}

Value to_integer(const Value& value, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  if (value.is_whole()) return value.integer();
  if (const auto whole = value.is_text() ? parse_number<int64_t>(value) : std::nullopt) return *whole;
  const std::optional<double> number = real_of(value);
  if (!number || std::isnan(*number)) return fallback.is_given() ? fallback : int64_t{0};
  if (std::abs(*number) >= 0x1p63) reject("an integer does not fit in 64 bits");
  return static_cast<int64_t>(*number);
}

Value absolute(const Value& value, const Arguments& /*arguments*/) {
  return apply(Operator::multiply, value, int64_t{std::signbit(value.real()) ? -1 : 1});
}

Value round_off(const Value& value, const Arguments& arguments) {
  const int64_t digits = integer_or(arguments.bind("precision")[0], 0);
  if (digits < 0 || digits > 100) reject("rounding to {} digits is not supported", digits);
  if (value.is_whole()) return value.integer();
  return to_real(fmt::format("{:.{}f}", value.real(), digits), {});
}

Value or_default(const Value& value, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind("default_value", "boolean");
  if (if_false.is_true() ? value.is_true() : !value.is(Kind::undefined)) return value;
  return fallback.is_given() ? fallback : "";
}

Value escape(const Value& value, const Arguments& /*arguments*/) {
  return value.is(Kind::markup) ? value : Value(escape_html(to_text(value)), Kind::markup);
}

Value format(const Value& value, const Arguments& arguments) {
  Arguments{.named = arguments.named}.bind();
  return format_percent(to_text(value), arguments.positional);
}

Value indent(const Value& value, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const Value margin = width.is_text() ? width : apply(Operator::multiply, " ", integer_or(width, 4));
  const Items lines = split_lines(TracedText(value.traced()).append("\n"), false);
  TracedText text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) text.append("\n");
    if (is_first ? first.is_true() : blank.is_true() || line.is_true()) append(text, margin.traced());
    append(text, line.traced());
  }
  return text;
}

Value replace_parts(const Value& value, const Arguments& arguments) {
  const auto [old, fresh, most] = arguments.bind("old", "new", "count");
  if (!fresh.is_given()) fresh.refuse("a replacement");
  return replace(to_text(value), to_text(old).bytes(), to_text(fresh), integer_or(most, -1));
}

template <Case Wanted>
Value recase(const Value& value, const Arguments& arguments) {
  arguments.bind();
  return change_case(to_text(value), Wanted);
}

Value length_of(const Value& value, const Arguments& /*arguments*/) { return count_of(length(value)); }

constexpr auto kFilters = std::to_array<Builtin>({
    {"abs", absolute},
    {"capitalize", recase<Case::sentence>},
    {"count", length_of},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"float", to_real},
    {"format", format},
    {"indent", indent},
    {"int", to_integer},
    {"length", length_of},
    {"lower", recase<Case::lower>},
    {"replace", replace_parts},
    {"round", round_off},
    {"safe", [](const Value& value, const Arguments&) { return Value(to_text(value), Kind::markup); }},
    {"string", [](const Value& value, const Arguments&) { return as_text(value); }},
    {"title", recase<Case::heading>},
    {"tojson", to_json},
    {"trim", [](const Value& value, const Arguments& given) { return call_method("strip", as_text(value), given); }},
    {"upper", recase<Case::upper>},
});

}  // namespace

Value call_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const Builtin* filter = find_builtin(kFilters, name);
  if (filter == nullptr) filter = find_builtin(list_filters(), name);
  if (filter == nullptr) reject("the filter `{}` is not supported", abridge(name));
  return filter->call(value, arguments);
}

}  // namespace octavo::jinja
