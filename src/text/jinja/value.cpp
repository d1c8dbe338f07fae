#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

constexpr auto kKindNames = std::to_array<const char*>(
    {"a missing argument", "None", "a boolean", "an integer", "a float", "a string", "a string", "a list", "a tuple",
     "a range", "a view of a dict", "a generator", "a dict", "a namespace", "a loop", "a function", "a macro"});

bool equal_entries(const Entries& left, const Entries& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& entry) {
           const Value* other = find(right, entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

Value::Value(TracedText text, Kind kind) : kind_(kind) {
  Budget::check_text(text.size());
  Budget::spend(kStep + cost_of(text));
  object_ = std::make_shared<TracedText>(std::move(text));
}

Value::Value(Items items, Kind kind) : kind_(kind) {
  Budget::spend(kStep * (1 + items.size()));
  for (const Value& item : items) depth_ = std::max(depth_, item.depth_);
  check_nesting(++depth_);
  object_ = std::make_shared<Items>(std::move(items));
}

Value::Value(Entries entries, Kind kind) : kind_(kind) {
  Budget::spend(2 * kStep * (1 + entries.size()));
  for (const auto& [key, value] : entries) depth_ = std::max({depth_, key.depth_, value.depth_});
  check_nesting(++depth_);
  object_ = std::make_shared<Entries>(std::move(entries));
}

Value::Value(Kind kind, std::shared_ptr<void> object, int depth)
    : kind_(kind), depth_(depth + 1), object_(std::move(object)) {
  Budget::spend(2 * kStep);
  check_nesting(depth_);
}

Value Value::undefined(const Value& name) {
  Value value = name.is_text() ? name : Value(name.is_whole() ? fmt::format("[{}]", name.integer()) : "item");
  value.kind_ = Kind::undefined;
  return value;
}

int64_t Value::integer() const {
  if (!is_whole()) refuse("an integer");
  return integer_;
}

double Value::real() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(integer_) : real_;
}

const TracedText& Value::traced() const {
  if (!is_text()) refuse("a string");
  Budget::spend(cost_of(as<TracedText>()));  // whoever asks may read all of it
  return as<TracedText>();
}

const Items& Value::items() const {
  if (!has_items()) refuse("a list");
  return as<Items>();
}

const Entries& Value::entries() const {
  if (!is(Kind::dict)) refuse("a dict");
  return as<Entries>();
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is_text()) return as<TracedText>().size() > 0;
  if (has_items()) return is(Kind::generator) || !items().empty();
  if (is(Kind::dict)) return !entries().empty();
  return kind_ > Kind::none;
}

std::string Value::describe() const {
  if (is(Kind::undefined) && is_given()) return fmt::format("the undefined `{}`", abridge(as<TracedText>().bytes()));
  return kKindNames[static_cast<size_t>(kind_)];
}

void Value::refuse(std::string_view wanted) const { reject("it needs {}, and has {}", wanted, describe()); }

bool Loop::has(size_t at) const {
  while (at >= items.size()) {
    if (!fetch || !fetch()) return false;
  }
  return true;
}

bool equal(const Value& left, const Value& right) {
  Budget::spend(kStep / 4);
  if (left.is_whole() && right.is_whole()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.is_text() && right.is_text()) {
    const std::string& other = right.as<TracedText>().bytes();
    return left.as<TracedText>().size() == other.size() && left.text() == other;
  }
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::view)) reject("comparing views of dicts is not supported");
  if (left.is_indexed()) return std::ranges::equal(left.items(), right.items(), equal);
  if (left.is(Kind::dict)) return equal_entries(left.entries(), right.entries());
  return left.is(Kind::undefined) || left.is_same(right);
}

bool less(const Value& left, const Value& right) {
  Budget::spend(kStep / 4);
  if (left.is_whole() && right.is_whole()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (left.is_text() && right.is_text()) return left.text() < right.text();
  if (left.kind() != right.kind() || !(left.is(Kind::list) || left.is(Kind::tuple))) {
    reject("{} and {} have no order", left.describe(), right.describe());
  }
  const auto [first, second] = std::ranges::mismatch(left.items(), right.items(), equal);
  return second != right.items().end() && (first == left.items().end() || less(*first, *second));
}

const Value* find(const Entries& entries, const Value& key) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return equal(entry.first, key); });
  return found == entries.end() ? nullptr : &found->second;
}

void put(Entries& entries, const Value& key, Value value) {
  if (key.is(Kind::list) || key.is(Kind::dict)) key.refuse("a key");
  for (auto& entry : entries) {
    if (!equal(entry.first, key)) continue;
    entry.second = std::move(value);
    return;
  }
  entries.emplace_back(key, std::move(value));
}

Items iterate(const Value& value) {
  if (value.is(Kind::generator)) return std::exchange(value.as<Items>(), {});
  if (value.is_text()) return characters_of(value.traced());
  if (!value.has_items() && !value.is(Kind::dict) && !value.is(Kind::undefined)) value.refuse("something to loop over");
  Budget::spend(kStep * length(value));
  if (value.has_items()) return value.items();
  Items keys;
  if (value.is(Kind::dict)) {
    for (const auto& entry : value.entries()) keys.push_back(entry.first);
  }
  return keys;
}

size_t length(const Value& value) {
  if (value.is_text()) return count_characters(value.text());
  if (value.is(Kind::dict)) return value.entries().size();
  if (value.is(Kind::undefined)) return 0;
  if (!value.has_items() || value.is(Kind::generator)) value.refuse("something with a length");
  return value.items().size();
}

}  // namespace octavo::jinja
