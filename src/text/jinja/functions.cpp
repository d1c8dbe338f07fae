#include <array>
#include <ctime>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {
namespace {

constexpr size_t kLongestRange = 100'000;  // as in Jinja's sandbox

Entries collect_entries(const Arguments& arguments) {
  const auto [source] = Arguments{arguments.positional}.bind("source");
  Entries entries;
  if (source.is(Kind::dict)) {
    entries = source.entries();
  } else {
    for (const Value& item : iterate(source)) {
      const Items pair = iterate(item);
      if (pair.size() != 2) item.refuse("a key and a value");
      put(entries, pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) put(entries, name, value);
  return entries;
}

Value range(const Value& /*self*/, const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  const int64_t stop = (second.is_given() ? second : first).integer();
  const int64_t step = integer_or(third, 1);
  if (step == 0) reject("a range has a step of zero");
  Items items;
  for (int64_t at = second.is_given() ? first.integer() : 0; step > 0 ? at < stop : at > stop;) {
    if (items.size() == kLongestRange) reject("a range is longer than the limit of {}", kLongestRange);
    items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return {std::move(items), Kind::range};
}

Value raise_exception(const Value& /*self*/, const Arguments& arguments) {
  reject("the template refuses this chat: {}", abridge(to_text(arguments.bind("message")[0]).bytes()));
}

Value strftime_now(const Value& day, const Arguments& arguments) {
  const auto [format] = arguments.bind("format");
  std::tm local{};
  if (day.is_given()) {
    strptime(day.text().c_str(), "%F", &local);
  } else {
    const std::time_t now = std::time(nullptr);
    localtime_r(&now, &local);
  }
  const TracedText& pattern = format.traced();
  TracedText result;
  std::string_view rest = pattern.bytes();
  for (size_t at = rest.find('%'); at != std::string_view::npos; at = rest.find('%')) {
    Budget::spend(4 * kStep);
    append(result, pattern.part(rest.substr(0, at)));
    rest.remove_prefix(at);
    const std::string field(rest.substr(0, rest.starts_with("%-") ? 3 : 2));
    if (field.size() < 2 ||
        std::string_view("aAbBcCdDeFGhHIjmMpRSTuUVwWxXyY%").find(field.back()) == std::string::npos) {
      reject("the date format `{}` is not supported", abridge(rest));
    }
    std::array<char, 128> buffer{};
    append(result, std::string_view(buffer.data(), std::strftime(buffer.data(), buffer.size(), field.c_str(), &local)));
    rest.remove_prefix(field.size());
  }
  return result.append(pattern.part(rest));
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"dict", [](const Value&, const Arguments& given) { return Value(collect_entries(given)); }},
    {"namespace", [](const Value&, const Arguments& given) { return Value(collect_entries(given), Kind::name_space); }},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
});

}  // namespace

bool has_function(std::string_view name) {
  return find_builtin(kFunctions, name) != nullptr || name == "cycler" || name == "joiner" || name == "lipsum";
}

Value call_function(std::string_view name, const Value& bound, const Arguments& arguments) {
  const Builtin* function = find_builtin(kFunctions, name);
  if (function == nullptr) reject("the function `{}` is not supported", name);
  return function->call(bound, arguments);
}

Value clock_stopped_on(std::string day) {
  return {Kind::function, std::make_shared<Function>(Function{"strftime_now", std::move(day)})};
}

}  // namespace octavo::jinja
