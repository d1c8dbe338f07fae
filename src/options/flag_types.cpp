// How each type of flag reads its text, and gives its value back.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "data/files/hub_data.h"
#include "options/flags.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using Values = std::vector<std::string>;

template <class Number>
[[noreturn]] void refuse_number(const std::string& text, FlagRange<Number> range) {
  reject("is '{}', and must be a {}number from {} to {}", text, std::is_integral_v<Number> ? "whole " : "",
         range.lowest, range.highest);
}

template <class Number>
Number parse_number(const std::string& text, FlagRange<Number> range) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  bool whole_text = error == std::errc{} && rest == end;
  if (double real = 0; !whole_text && std::from_chars(text.data(), end, real).ptr == end) {  // as in --steps 1e5
    whole_text = std::is_integral_v<Number> && !text.empty() && std::abs(real) >= 1 && std::abs(real) < 0x1p53 &&
                 real == std::floor(real);
    if (whole_text) value = static_cast<Number>(real);
  }
  if (!whole_text || !range.holds(value)) refuse_number(text, range);
  return value;
}

/// `Target` is the number, or an optional one.
template <class Target, class Number>
Flag number_flag(std::string&& name, Target& target, FlagRange<Number> range, std::string&& help) {
  const auto held = [&target] { return std::optional<Number>(target); };
  const auto check = [held, range] {
    if (const Number value = held().value(); !range.holds(value)) refuse_number(fmt::format("{}", value), range);
  };
  return {.name = std::move(name),
          .help = std::move(help),
          .placeholder = std::is_integral_v<Number> ? "N" : "X",
          .set = [&target, range](const Values& values) { target = parse_number(values[0], range); },
          .get = [held] { return held() ? FlagValue(*held()) : FlagValue(); },
          .check = check,
          .variable = &target};
}

/// `Item` is a text or a path, and `show` gives its saved form.
template <class Item, class Show>
Flag list_flag(std::string&& name, std::vector<Item>& target, std::string placeholder, Show show, std::string&& help) {
  const auto get = [&target, show] {
    Values values(target.size());
    std::ranges::transform(target, values.begin(), show);
    return values.empty() ? FlagValue() : FlagValue(values);
  };
  const auto check = [&target] {
    if (std::ranges::any_of(target, &Item::empty)) reject("is empty");
  };
  return {std::move(name),
          std::move(help),
          std::move(placeholder),
          Flag::Arity::many,
          [&target](const Values& values) { target.assign(values.begin(), values.end()); },
          get,
          check,
          &target};
}

/// So that saved settings work from any folder.
std::string saved_form(const fs::path& path) { return names_hub_data(path) ? path : fs::absolute(path); }

}  // namespace

Flag& Flags::toggle(std::string name, bool& target, std::string help) {
  const auto set = [&target](const Values& values) {
    if (values[0] != "true" && values[0] != "false") reject("is '{}', and must be true or false", values[0]);
    target = values[0] == "true";
  };
  return add({std::move(name),
              std::move(help),
              "",
              Flag::Arity::none,
              set,
              [&target] { return FlagValue(target); },
              {},
              &target});
}

Flag& Flags::integer(std::string name, int64_t& target, FlagRange<int64_t> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::integer(std::string name, std::optional<int64_t>& target, FlagRange<int64_t> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::integer(std::string name, std::optional<double>& target, FlagRange<double> range, std::string help) {
  const FlagRange<int64_t> whole{std::llround(range.lowest), std::llround(range.highest)};
  return add(number_flag(std::move(name), target, whole, std::move(help)));
}

Flag& Flags::real(std::string name, double& target, FlagRange<double> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::real(std::string name, std::optional<double>& target, FlagRange<double> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::reals(std::string name, std::vector<double>& target, FlagRange<double> range, std::string help) {
  const auto set = [&target, range](const Values& values) {
    target.clear();
    for (const std::string& value : values) target.push_back(parse_number(value, range));
  };
  return add({std::move(name), std::move(help), "X", Flag::Arity::many, set,
              [&target] { return target.empty() ? FlagValue() : FlagValue(target); }});
}

Flag& Flags::text(std::string name, std::string& target, std::string help) {
  return add({std::move(name),
              std::move(help),
              "TEXT",
              Flag::Arity::one,
              [&target](const Values& values) { target = values[0]; },
              [&target] { return target.empty() ? FlagValue() : FlagValue(target); },
              {},
              &target});
}

Flag& Flags::texts(std::string name, std::vector<std::string>& target, std::string help) {
  return add(list_flag(std::move(name), target, "TEXT", std::identity(), std::move(help)));
}

Flag& Flags::path(std::string name, fs::path& target, std::string help) {
  const auto set = [&target](const Values& values) {
    if (values[0].empty()) reject("is empty");
    target = values[0];
  };
  return add({std::move(name),
              std::move(help),
              "PATH",
              Flag::Arity::one,
              set,
              [&target] { return target.empty() ? FlagValue() : FlagValue(saved_form(target)); },
              {},
              &target});
}

Flag& Flags::paths(std::string name, std::vector<fs::path>& target, std::string help) {
  return add(list_flag(std::move(name), target, "PATH", saved_form, std::move(help)));
}

Flag& Flags::one_of(std::string name, const void* variable, const Values& words, std::function<void(size_t)> choose,
                    std::function<size_t()> chosen, std::string help) {
  std::string list;
  for (const std::string& word : words) list += (list.empty() ? "" : "|") + word;
  const auto set = [words, list, choose = std::move(choose)](const Values& values) {
    const auto found = std::find(words.begin(), words.end(), values[0]);
    if (found == words.end()) reject("is '{}', and must be {}", values[0], list);
    choose(found - words.begin());
  };
  const auto get = [words, chosen] { return FlagValue(words.at(chosen())); };
  const auto check = [count = words.size(), list, chosen = std::move(chosen)] {
    if (chosen() == count) reject("must be {}", list);
  };
  return add({std::move(name), std::move(help), list, Flag::Arity::one, set, get, check, variable});
}

}  // namespace octavo
