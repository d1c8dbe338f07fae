// How each type of flag reads its text, and gives its value back.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "cli/flags.h"
#include "core/error.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;
using Values = std::vector<std::string>;

template <class Number>
Number parse_number(const std::string& text, Range<Number> range) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  bool whole_text = error == std::errc{} && rest == end;
  if (double real = 0; !whole_text && std::from_chars(text.data(), end, real).ptr == end) {  // as in --steps 1e5
    whole_text = std::is_integral_v<Number> && !text.empty() && std::abs(real) >= 1 && std::abs(real) < 0x1p53 &&
                 real == std::floor(real);
    if (whole_text) value = static_cast<Number>(real);
  }
  if (!whole_text || !(value >= range.lowest && value <= range.highest)) {
    reject("is '{}', and must be a {}number from {} to {}", text, std::is_integral_v<Number> ? "whole " : "",
           range.lowest, range.highest);
  }
  return value;
}

/// `Target` is the number, or an optional one.
template <class Target, class Number>
Flag number_flag(std::string&& name, Target& target, Range<Number> range, std::string&& help) {
  return {.name = std::move(name),
          .help = std::move(help),
          .placeholder = std::is_integral_v<Number> ? "N" : "X",
          .set = [&target, range](const Values& values) { target = parse_number(values[0], range); },
          .get =
              [&target] {
                const std::optional<Number> value = target;
                return value ? Value(*value) : Value();
              }};
}

std::string nonempty(const std::string& text) {
  if (text.empty()) reject("is empty");
  return text;
}

/// So that saved settings work from any folder.
std::string saved_form(const fs::path& path) { return fs::absolute(path).string(); }

}  // namespace

Flag& Flags::toggle(std::string name, bool& target, std::string help) {
  const auto set = [&target](const Values& values) {
    if (values[0] != "true" && values[0] != "false") reject("is '{}', and must be true or false", values[0]);
    target = values[0] == "true";
  };
  return add({std::move(name), std::move(help), "", Flag::Arity::none, set, [&target] { return Value(target); }});
}

Flag& Flags::integer(std::string name, int64_t& target, Range<int64_t> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::integer(std::string name, std::optional<int64_t>& target, Range<int64_t> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::real(std::string name, double& target, Range<double> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::real(std::string name, std::optional<double>& target, Range<double> range, std::string help) {
  return add(number_flag(std::move(name), target, range, std::move(help)));
}

Flag& Flags::reals(std::string name, std::vector<double>& target, Range<double> range, std::string help) {
  const auto set = [&target, range](const Values& values) {
    target.clear();
    for (const std::string& value : values) target.push_back(parse_number(value, range));
  };
  return add({std::move(name), std::move(help), "X", Flag::Arity::many, set,
              [&target] { return target.empty() ? Value() : Value(target); }});
}

Flag& Flags::text(std::string name, std::string& target, std::string help) {
  return add({std::move(name), std::move(help), "TEXT", Flag::Arity::one,
              [&target](const Values& values) { target = values[0]; },
              [&target] { return target.empty() ? Value() : Value(target); }});
}

Flag& Flags::texts(std::string name, std::vector<std::string>& target, std::string help) {
  const auto set = [&target](const Values& values) {
    target.clear();
    for (const std::string& value : values) target.push_back(nonempty(value));
  };
  return add({std::move(name), std::move(help), "TEXT", Flag::Arity::many, set,
              [&target] { return target.empty() ? Value() : Value(target); }});
}

Flag& Flags::path(std::string name, fs::path& target, std::string help) {
  return add({std::move(name), std::move(help), "PATH", Flag::Arity::one,
              [&target](const Values& values) { target = nonempty(values[0]); },
              [&target] { return target.empty() ? Value() : Value(saved_form(target)); }});
}

Flag& Flags::paths(std::string name, std::vector<fs::path>& target, std::string help) {
  const auto set = [&target](const Values& values) {
    target.clear();
    for (const std::string& value : values) target.emplace_back(nonempty(value));
  };
  const auto get = [&target] {
    Values values(target.size());
    std::transform(target.begin(), target.end(), values.begin(), saved_form);
    return values.empty() ? Value() : Value(values);
  };
  return add({std::move(name), std::move(help), "PATH", Flag::Arity::many, set, get});
}

Flag& Flags::one_of(std::string name, const Values& words, std::function<void(size_t)> choose,
                    std::function<size_t()> chosen, std::string help) {
  std::string list;
  for (const std::string& word : words) list += (list.empty() ? "" : "|") + word;
  const auto set = [words, list, choose = std::move(choose)](const Values& values) {
    const auto found = std::find(words.begin(), words.end(), values[0]);
    if (found == words.end()) reject("is '{}', and must be {}", values[0], list);
    choose(found - words.begin());
  };
  const auto get = [words, chosen = std::move(chosen)] { return Value(words.at(chosen())); };
  return add({std::move(name), std::move(help), list, Flag::Arity::one, set, get});
}

}  // namespace octavo::cli
