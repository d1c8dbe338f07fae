#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/letter_case.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

/// Python's strings have these too, so a template finds them defined.
constexpr auto kOtherStringMethods = std::to_array<std::string_view>(
    {"casefold",  "center",       "encode",  "expandtabs", "format_map", "index",       "isalnum",   "isalpha",
     "isascii",   "isdecimal",    "isdigit", "istitle",    "isnumeric",  "isprintable", "ljust",     "maketrans",
     "partition", "isidentifier", "rindex",  "rjust",      "rpartition", "swapcase",    "translate", "zfill"});

template <Case Wanted>
Value recase(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return {change_case(self.traced(), Wanted), self.kind()};
}

template <Ends Where>
Value strip_ends(const Value& self, const Arguments& arguments) {
  const TracedText& text = self.traced();
  return {text.part(strip(text.bytes(), Where, arguments.bind("chars")[0])), self.kind()};
}

template <Ends From>
Value split_from(const Value& self, const Arguments& arguments) {
  const auto [separator, most] = arguments.bind("sep", "maxsplit");
  return split(self.traced(), separator, integer_or(most, -1), From);
}

template <Ends Where>
Value has_affix(const Value& self, const Arguments& arguments) {
  const auto [affixes, start, end] = arguments.bind("affix", "start", "end");
  const Value part = start.is_set() || end.is_set() ? slice_of(self, start, end, {}) : self;
  const std::string& text = part.text();
  return std::ranges::any_of(affixes.is(Kind::tuple) ? iterate(affixes) : Items{affixes}, [&](const Value& affix) {
    return Where == Ends::left ? text.starts_with(affix.text()) : text.ends_with(affix.text());
  });
}

template <Ends Where>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const size_t size = arguments.bind("affix")[0].text().size();
  if (!has_affix<Where>(self, arguments).is_true()) return self;
  const TracedText& text = self.traced();
  return Where == Ends::left ? text.part(size, text.size()) : text.part(0, text.size() - size);
}

template <Ends From>
Value find_part(const Value& self, const Arguments& arguments) {
  const auto [part, start, end] = arguments.bind("sub", "start", "end");
  if (integer_or(start, 0) > static_cast<int64_t>(length(self))) return int64_t{-1};
  const std::string text = slice_of(self, start, end, {}).text();
  const size_t at = From == Ends::left ? locate(text, part.text()) : locate_last(text, part.text());
  if (at == kNone) return int64_t{-1};
  const size_t skipped = start.is_set() ? length(slice_of(self, {}, start, {})) : 0;
  return count_of(skipped + count_characters(std::string_view(text).substr(0, at)));
}

Value count_parts(const Value& self, const Arguments& arguments) {
  const auto [part] = arguments.bind("sub");
  return count_of(part.text().empty() ? length(self) + 1 : split(self.traced(), part, -1, Ends::left).size() - 1);
}

Value join(const Value& self, const Arguments& arguments) {
  const Items items = iterate(arguments.bind("iterable")[0]);
  TracedText text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, self.traced());
    append(text, item.traced());
  }
  return text;
}

Value replace_parts(const Value& self, const Arguments& arguments) {
  const auto [old, fresh, most] = arguments.bind("old", "new", "count");
  return replace(self.traced(), old.text(), fresh.traced(), integer_or(most, -1));
}

Value lines_of(const Value& self, const Arguments& arguments) {
  return split_lines(self.traced(), arguments.bind("keepends")[0].is_true());
}

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  if (const Value* value = find(self.entries(), key)) return *value;
  return fallback.is_given() ? fallback : nullptr;
}

template <bool WithKeys>
Value view_of(const Value& self, const Arguments& /*arguments*/) {
  Items items;
  for (const auto& [key, value] : self.entries())
    items.push_back(WithKeys ? Value(Items{key, value}, Kind::tuple) : value);
  return {std::move(items), Kind::view};
}

Value copy(const Value& self, const Arguments& /*arguments*/) { return self; }

Value count_items(const Value& self, const Arguments& arguments) {
  const Value sought = arguments.bind("value")[0];
  return count_of(std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, sought); }));
}

Value index_of(const Value& self, const Arguments& arguments) {
  const Value sought = arguments.bind("value")[0];
  const auto found = std::ranges::find_if(self.items(), [&](const Value& item) { return equal(item, sought); });
  if (found == self.items().end()) reject("`index` seeks a value that is not in the list");
  return count_of(found - self.items().begin());
}

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) reject("`cycle` has nothing to go through");
  return arguments.positional[self.as<Loop>().index % arguments.positional.size()];
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"capitalize", recase<Case::sentence>},
    {"count", count_parts},
    {"endswith", has_affix<Ends::right>},
    {"find", find_part<Ends::left>},
    {"format", [](const Value& self, const Arguments& given) { return Value(format_braces(self.traced(), given)); }},
    {"islower", [](const Value& self, const Arguments&) { return Value(has_case(self.text(), Case::lower)); }},
    {"isspace", [](const Value& self,
                   const Arguments&) { return Value(self.is_true() && strip(self.text(), Ends::left).empty()); }},
    {"isupper", [](const Value& self, const Arguments&) { return Value(has_case(self.text(), Case::upper)); }},
    {"join", join},
    {"lower", recase<Case::lower>},
    {"lstrip", strip_ends<Ends::left>},
    {"removeprefix", remove_affix<Ends::left>},
    {"removesuffix", remove_affix<Ends::right>},
    {"replace", replace_parts},
    {"rfind", find_part<Ends::right>},
    {"rsplit", split_from<Ends::right>},
    {"rstrip", strip_ends<Ends::right>},
    {"split", split_from<Ends::left>},
    {"splitlines", lines_of},
    {"startswith", has_affix<Ends::left>},
    {"strip", strip_ends<Ends::both>},
    {"title", recase<Case::title>},
    {"upper", recase<Case::upper>},
});

// As in transformers' sandbox, methods that would change a list or a dict are undefined.
constexpr auto kDictMethods = std::to_array<Builtin>({
    {"copy", copy},
    {"get", get},
    {"items", view_of<true>},
    {"keys", [](const Value& self, const Arguments&) { return Value(iterate(self), Kind::view); }},
    {"values", view_of<false>},
});
constexpr auto kListMethods = std::to_array<Builtin>({{"copy", copy}, {"count", count_items}, {"index", index_of}});
constexpr auto kLoopMethods = std::to_array<Builtin>({{"cycle", cycle}});

std::span<const Builtin> methods_of(const Value& self) {
  if (self.is_text()) return kStringMethods;
  if (self.is(Kind::dict)) return kDictMethods;
  if (self.is_indexed()) return kListMethods;
  if (self.is(Kind::loop)) return kLoopMethods;
  return {};
}

}  // namespace

bool has_method(const Value& self, std::string_view name) {
  if (find_builtin(methods_of(self), name) != nullptr) return true;
  return self.is_text() ? std::ranges::count(kOtherStringMethods, name) > 0 : self.is(Kind::loop) && name == "changed";
}

Value call_method(std::string_view name, const Value& self, const Arguments& arguments) {
  const Builtin* method = find_builtin(methods_of(self), name);
  if (method == nullptr) reject("the method `{}` is not supported", name);
  return method->call(self, arguments);
}

}  // namespace octavo::jinja
