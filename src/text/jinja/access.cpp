#include "text/jinja/access.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "text/jinja/arguments.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace octavo::jinja {
namespace {

Value loop_field(const Loop& loop, const Value& key) {
  const std::string& name = key.text();
  const size_t index = loop.index;
  if (name == "index0" || name == "index") return count_of(index + (name == "index" ? 1 : 0));
  if (name == "depth0" || name == "depth") return count_of(name == "depth" ? 1 : 0);
  if (name == "first") return index == 0;
  if (name == "last") return !loop.has(index + 1);
  if (name == "previtem" && index > 0 && loop.has(index - 1)) return loop.items[index - 1];
  if (name == "nextitem" && loop.has(index + 1)) return loop.items[index + 1];
  if (name != "length" && name != "revindex" && name != "revindex0") return Value::undefined(key);
  loop.has(SIZE_MAX);
  return count_of(name == "length" ? loop.items.size() : loop.items.size() - index - (name == "revindex" ? 0 : 1));
}

bool is_method(const Value& object, const Value& key) { return key.is_text() && has_method(object, key.text()); }

Value method_of(const Value& object, const Value& name) {
  return {Kind::function, std::make_shared<Function>(Function{name.text(), object}), object.depth()};
}

Value stored_in(const Value& object, const Value& key) {
  if (object.is(Kind::dict) || object.is(Kind::name_space)) {
    if (const Value* value = find(object.as<Entries>(), key)) return *value;
  } else if (object.is(Kind::loop) && key.is_text()) {
    return loop_field(object.as<Loop>(), key);
  } else if (object.is(Kind::undefined)) {
    reject("it reads a part of {}", object.describe());
  } else if (key.is_whole() && (object.is_indexed() || object.is_text())) {
    const auto size = static_cast<int64_t>(length(object));
    const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
    if (index >= 0 && index < size) {
      return object.is_text() ? slice_of(object, index, index + 1, {}) : object.items()[index];
    }
  }
  return Value::undefined(key);
}

/// Calls `take` with each index of a slice of `size` items.
template <class Take>
void visit_slice(int64_t size, const Value& start, const Value& stop, int64_t step, const Take& take) {
  if (step == 0) reject("a slice has a step of zero");
  step = std::clamp(step, -size - 1, size + 1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (!bound.is_set()) return fallback;
    return std::clamp(bound.integer() < 0 ? bound.integer() + size : bound.integer(), lowest, highest);
  };
  const int64_t end = place(stop, step > 0 ? highest : lowest);
  for (int64_t at = place(start, step > 0 ? lowest : highest); step > 0 ? at < end : at > end; at += step) take(at);
}

}  // namespace

Value attribute_of(const Value& object, const Value& name) {
  return is_method(object, name) ? method_of(object, name) : stored_in(object, name);
}

Value item_of(const Value& object, const Value& key) {
  Value item = stored_in(object, key);
  return item.is(Kind::undefined) && is_method(object, key) ? method_of(object, key) : item;
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.is_indexed()) {
    Items items;
    visit_slice(std::ssize(object.items()), start, stop, integer_or(step, 1),
                [&](int64_t at) { items.push_back(object.items()[at]); });
    return {std::move(items), object.kind()};
  }
  if (!object.is_text()) object.refuse("a list or a string to slice");
  const TracedText& whole = object.traced();
  Budget::spend(8 * whole.size());
  std::vector<uint32_t> starts;  // of each character, and then the end
  for (uint32_t at = 0; at <= whole.size(); ++at) {
    if (!is_continuation_byte(whole.bytes()[at])) starts.push_back(at);
  }
  TracedText text;
  visit_slice(std::ssize(starts) - 1, start, stop, integer_or(step, 1),
              [&](int64_t at) { text.append(whole, starts[at], starts[at + 1]); });
  return {std::move(text), object.kind()};
}

Value follow_path(const Value& object, const Value& path) {
  if (!path.is_set()) return object;
  if (!path.is_text()) return item_of(object, path);
  Value value = object;
  for (const Value& part : split(path.traced(), ".", -1, Ends::left)) {
    const std::string_view name = part.text();
    int64_t index = 0;
    const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
    value = item_of(value, error == std::errc() && end == name.end() && index >= 0 ? Value(index) : part);
  }
  return value;
}

}  // namespace octavo::jinja
