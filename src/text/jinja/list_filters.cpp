#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/letter_case.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

/// Each item, after the key by which it is compared.
Entries keyed_items(const Value& value, const Value& path, const Value& minds_case) {
  Entries entries;
  for (const Value& item : iterate(value)) {
    const Value key = follow_path(item, path);
    entries.emplace_back(key.is_text() && !minds_case.is_true() ? change_case(key.traced(), Case::lower) : key, item);
  }
  return entries;
}

Items sorted(Entries entries, bool descending) {
  std::ranges::stable_sort(entries, [&](const auto& one, const auto& other) {
    return descending ? less(other.first, one.first) : less(one.first, other.first);
  });
  Items items;
  for (auto& entry : entries) items.push_back(std::move(entry.second));
  return items;
}

Value sort(const Value& value, const Arguments& arguments) {
  const auto [descending, minds_case, path] = arguments.bind("reverse", "case_sensitive", "attribute");
  if (path.is_text() && path.text().find(',') != std::string::npos) reject("sorting by several keys is not supported");
  return sorted(keyed_items(value, path, minds_case), descending.is_true());
}

Value pairs_of(const Value& value, const Arguments& /*arguments*/) {
  if (value.is(Kind::undefined)) return {Items(), Kind::generator};
  if (!value.is(Kind::dict)) value.refuse("a dict");
  return {call_method("items", value, {}).items(), Kind::generator};
}

Value sort_dict(const Value& value, const Arguments& arguments) {
  const auto [minds_case, by, descending] = arguments.bind("case_sensitive", "by", "reverse");
  if (!value.is(Kind::dict)) value.refuse("a dict");
  const bool by_value = by.is_given() && by.text() != "key";
  if (by_value && by.text() != "value") reject("a dict is sorted by `key` or by `value`");
  return sorted(keyed_items(pairs_of(value, {}), count_of(by_value ? 1 : 0), minds_case), descending.is_true());
}

Value unique(const Value& value, const Arguments& arguments) {
  const auto [minds_case, path] = arguments.bind("case_sensitive", "attribute");
  Entries seen;
  Items items;
  for (const auto& [key, item] : keyed_items(value, path, minds_case)) {
    put(seen, key, nullptr);
    if (seen.size() > items.size()) items.push_back(item);
  }
  return {std::move(items), Kind::generator};
}

template <bool Largest>
Value extreme(const Value& value, const Arguments& arguments) {
  const auto [minds_case, path] = arguments.bind("case_sensitive", "attribute");
  const Items items = sorted(keyed_items(value, path, minds_case), Largest);
  return items.empty() ? Value::undefined(Largest ? "max" : "min") : items.front();
}

Value first(const Value& value, const Arguments& /*arguments*/) {
  Items items = iterate(value);
  if (items.empty()) return Value::undefined("first");
  if (value.is(Kind::generator)) {
    Budget::spend(kStep * items.size());
    value.as<Items>().assign(items.begin() + 1, items.end());
  }
  return items.front();
}

Value last(const Value& value, const Arguments& /*arguments*/) {
  return length(value) == 0 ? Value::undefined("last") : iterate(value).back();
}

Value reverse(const Value& value, const Arguments& /*arguments*/) {
  if (value.is_text()) return slice_of(value, {}, {}, int64_t{-1});
  Items items = iterate(value);
  std::ranges::reverse(items);
  return {std::move(items), value.is(Kind::generator) ? Kind::list : Kind::generator};
}

Value join(const Value& value, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  const Items items = iterate(value);
  TracedText text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, to_text(separator));
    append(text, to_text(follow_path(item, path)));
  }
  return text;
}

Value sum(const Value& value, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.is_given() ? start : int64_t{0};
  for (const Value& item : iterate(value)) total = apply(Operator::add, total, follow_path(item, path));
  return total;
}

Value map(const Value& value, const Arguments& arguments) {
  Items items = value.is_true() ? iterate(value) : Items();
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    if (!path.is_given()) path.refuse("a filter or an attribute to map by");
    for (Value& item : items) {
      item = follow_path(item, path);
      if (item.is(Kind::undefined) && fallback.is_set()) item = fallback;
    }
  } else {
    thread_local int depth = 0;  // it can map by itself
    const Level level(depth, kMaxNesting);
    const Arguments rest = arguments.after(1);
    for (Value& item : items) {
      Budget::spend(kStep * arguments.positional.size());
      item = call_filter(arguments.positional[0].text(), item, rest);
    }
  }
  return {std::move(items), Kind::generator};
}

template <bool Keeps, bool ByAttribute>
Value select(const Value& value, const Arguments& arguments) {
  const Arguments test = arguments.after(ByAttribute ? 1 : 0);
  const Arguments rest = test.after(test.positional.empty() ? 0 : 1);
  Items items = value.is_true() ? iterate(value) : Items();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = ByAttribute ? follow_path(item, arguments.positional[0]) : item;
    return Keeps != (test.positional.empty() ? tested.is_true() : call_test(test.positional[0].text(), tested, rest));
  });
  return {std::move(items), Kind::generator};
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"dictsort", sort_dict},
    {"first", first},
    {"items", pairs_of},
    {"join", join},
    {"last", last},
    {"list", [](const Value& value, const Arguments&) { return Value(iterate(value)); }},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
});

}  // namespace

std::span<const Builtin> list_filters() { return kFilters; }

}  // namespace octavo::jinja
