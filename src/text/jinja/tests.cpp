#include <array>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/letter_case.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

struct Property {
  std::string_view name;
  bool (*holds)(const Value& value);
};

struct Comparison {
  std::string_view name;
  Operator op;
};

/// Jinja's undefined value has a length and can be indexed, so it counts.
bool is_sequence(const Value& value) {
  return value.is_text() || value.is_indexed() || value.is(Kind::dict) || value.is(Kind::undefined);
}

bool leaves(const Value& value, const Value& divisor, int64_t rest) {
  return equal(apply(Operator::remainder, value, divisor), rest);
}

constexpr auto kProperties = std::to_array<Property>({
    {"boolean", [](const Value& value) { return value.is(Kind::boolean); }},
    {"callable", [](const Value& value) { return value.kind() >= Kind::loop || value.is(Kind::undefined); }},
    {"defined", [](const Value& value) { return !value.is(Kind::undefined); }},
    {"escaped", [](const Value& value) { return value.is(Kind::markup); }},
    {"even", [](const Value& value) { return leaves(value, int64_t{2}, 0); }},
    {"false", [](const Value& value) { return value.is(Kind::boolean) && !value.is_true(); }},
    {"float", [](const Value& value) { return value.is(Kind::real); }},
    {"integer", [](const Value& value) { return value.is(Kind::integer); }},
    {"iterable", [](const Value& value) { return is_sequence(value) || value.has_items() || value.is(Kind::loop); }},
    {"lower", [](const Value& value) { return has_case(to_text(value).bytes(), Case::lower); }},
    {"mapping", [](const Value& value) { return value.is(Kind::dict); }},
    {"none", [](const Value& value) { return value.is(Kind::none); }},
    {"number", [](const Value& value) { return value.is_number(); }},
    {"odd", [](const Value& value) { return leaves(value, int64_t{2}, 1); }},
    {"sequence", is_sequence},
    {"string", [](const Value& value) { return value.is_text(); }},
    {"true", [](const Value& value) { return value.is(Kind::boolean) && value.is_true(); }},
    {"undefined", [](const Value& value) { return value.is(Kind::undefined); }},
    {"upper", [](const Value& value) { return has_case(to_text(value).bytes(), Case::upper); }},
});

constexpr auto kComparisons = std::to_array<Comparison>({
    {"==", Operator::equal},
    {"eq", Operator::equal},
    {"equalto", Operator::equal},
    {"!=", Operator::unequal},
    {"ne", Operator::unequal},
    {"<", Operator::less},
    {"lt", Operator::less},
    {"lessthan", Operator::less},
    {"<=", Operator::less_or_equal},
    {"le", Operator::less_or_equal},
    {">", Operator::greater},
    {"gt", Operator::greater},
    {"greaterthan", Operator::greater},
    {">=", Operator::greater_or_equal},
    {"ge", Operator::greater_or_equal},
    {"in", Operator::in},
});

}  // namespace

bool call_test(std::string_view name, const Value& value, const Arguments& arguments) {
  for (const Property& property : kProperties) {
    if (property.name != name) continue;
    arguments.bind();
    return property.holds(value);
  }
  const auto other = [&] {
    Value given = arguments.bind("other")[0];
    if (!given.is_given()) reject("the test `{}` lacks its argument", name);
    return given;
  };
  for (const Comparison& comparison : kComparisons) {
    if (comparison.name == name) return apply(comparison.op, value, other()).is_true();
  }
  if (name == "divisibleby") return leaves(value, other(), 0);
  if (name == "sameas") return value.is_same(other()) && equal(value, other());
  reject("the test `{}` is not supported", abridge(name));
}

}  // namespace octavo::jinja
