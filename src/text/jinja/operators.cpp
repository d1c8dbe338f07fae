#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

void check_overflow(bool overflows) {
  if (overflows) reject("an integer does not fit in 64 bits");
}

int64_t whole_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) check_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

int64_t compute_whole(Operator op, int64_t left, int64_t right) {
  int64_t result = 0;
  switch (op) {
    case Operator::add: check_overflow(__builtin_add_overflow(left, right, &result)); return result;
    case Operator::subtract: check_overflow(__builtin_sub_overflow(left, right, &result)); return result;
    case Operator::multiply: check_overflow(__builtin_mul_overflow(left, right, &result)); return result;
    case Operator::power: return whole_power(left, right);
    default: break;
  }
  check_overflow(left == INT64_MIN && right == -1);
  const int64_t borrow = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;  // Python rounds down
  return op == Operator::remainder ? left % right + borrow * right : left / right - borrow;
}

double compute_real(Operator op, double left, double right) {
  switch (op) {
    case Operator::add: return left + right;
    case Operator::subtract: return left - right;
    case Operator::multiply: return left * right;
    case Operator::divide: return left / right;
    case Operator::power: return std::pow(left, right);
    default: break;
  }
  double rest = std::fmod(left, right);
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  return op == Operator::remainder ? std::copysign(rest, right) : std::round((left - rest) / right);
}

Value compute(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    reject("it cannot compute with {} and {}", left.describe(), right.describe());
  }
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::remainder;
  const bool inverts = op == Operator::power && right.real() < 0;
  if ((divides && right.real() == 0) || (inverts && left.real() == 0)) reject("it divides by zero");
  if (left.is_whole() && right.is_whole() && op != Operator::divide && !inverts) {
    return compute_whole(op, left.integer(), right.integer());
  }
  return compute_real(op, left.real(), right.real());
}

bool is_sequence(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

TracedText joined(TracedText left, const TracedText& right) { return std::move(left.append(right)); }

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::string) && right.is(Kind::string)) return joined(left.as<TracedText>(), right.as<TracedText>());
  if (left.is_text() && right.is_text()) {
    const auto escaped = [](const Value& one) {
      return one.is(Kind::markup) ? one.traced() : escape_html(one.traced());
    };
    return {joined(escaped(left), escaped(right)), Kind::markup};
  }
  if (!is_sequence(left) || left.kind() != right.kind()) return compute(Operator::add, left, right);
  Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return {std::move(items), left.kind()};
}

Value multiply(const Value& left, const Value& right) {
  if (left.is_whole() && !right.is_number()) return multiply(right, left);
  if (!left.is_text() && !is_sequence(left)) return compute(Operator::multiply, left, right);
  const int64_t count = left.is_true() ? right.integer() : 0;
  if (left.is_text()) {
    TracedText text;
    for (int64_t i = 0; i < count; ++i) append(text, left.traced());
    return {std::move(text), left.kind()};
  }
  Items items;
  for (int64_t i = 0; i < count; ++i) {
    Budget::spend(kStep * left.items().size());
    items.insert(items.end(), left.items().begin(), left.items().end());
  }
  return {std::move(items), left.kind()};
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is_text()) return locate(whole.text(), part.text()) != std::string_view::npos;
  if (whole.is(Kind::dict)) return find(whole.entries(), part) != nullptr;
  if (whole.is(Kind::undefined)) return false;
  const Items& items = whole.items();
  const auto found = std::ranges::find_if(items, [&](const Value& item) { return equal(item, part); });
  const bool is_found = found != items.end();
  if (whole.is(Kind::generator)) {
    Budget::spend(kStep * items.size());
    whole.as<Items>().erase(items.begin(), is_found ? found + 1 : found);
  }
  return is_found;
}

}  // namespace

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::add: return add(left, right);
    case Operator::multiply: return multiply(left, right);
    case Operator::remainder:
      if (!left.is_text()) break;
      return format_percent(left.traced(), right.is(Kind::tuple) ? right.items() : Items{right});
    case Operator::concatenate: return joined(to_text(left), to_text(right));
    case Operator::equal: return equal(left, right);
    case Operator::unequal: return !equal(left, right);
    case Operator::less: return less(left, right);
    case Operator::less_or_equal: return less(left, right) || equal(left, right);
    case Operator::greater: return apply(Operator::less, right, left);
    case Operator::greater_or_equal: return apply(Operator::less_or_equal, right, left);
    case Operator::in: return contains(right, left);
    case Operator::not_in: return !contains(right, left);
    default: break;
  }
  return compute(op, left, right);
}

}  // namespace octavo::jinja
