#include "text/grammar/value_patterns.h"

#include <fmt/format.h>

#include <cmath>
#include <vector>

namespace octavo {
namespace {

constexpr int kLargestExponent = 40;

constexpr std::string_view kDate =
    R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";

/// Rounded as a parser of JSON rounds it.
double power_of_ten(int exponent) { return std::stod(fmt::format("1e{}", exponent)); }

std::string exponent_pattern(int exponent) {
  return fmt::format("{}{}{}", exponent < 0 ? "-" : "\\+?", std::abs(exponent) < 10 ? "0?" : "", std::abs(exponent));
}

/// The same of the range's numbers of one sign, without that.
void add_magnitudes(const NumberRange& range, int sign, std::vector<std::string>& patterns) {
  const std::string_view minus = sign < 0 ? "-" : "";
  std::vector<int> whole;
  std::vector<std::string> exponents;
  for (int exponent = -kLargestExponent; exponent <= kLargestExponent; ++exponent) {
    if (!range.has(sign * power_of_ten(exponent))) continue;
    if (range.has(std::nextafter(sign * power_of_ten(exponent + 1), 0))) {
      whole.push_back(exponent);
      exponents.push_back(exponent_pattern(exponent));
    } else {
      patterns.push_back(fmt::format("{}1(\\.0)?[eE]{}", minus, exponent_pattern(exponent)));
    }
  }
  if (whole.empty()) return;
  // With fifteen digits, none is rounded up to the next power.
  patterns.push_back(fmt::format(R"({}[1-9](\.\d{{1,14}})?[eE]({}))", minus, fmt::join(exponents, "|")));
  if (whole.front() < 0)
    patterns.push_back(
        fmt::format(R"({}0\.0{{{},{}}}[1-9]\d{{0,14}})", minus, std::max(-whole.back() - 1, 0), -whole.front() - 1));
}

}  // namespace

std::string pattern_of_format(std::string_view format) {
  if (format == "date") return std::string(kDate);
  if (format == "time") return std::string(kTime);
  if (format == "date-time") return fmt::format("{}T{}", kDate, kTime);
  if (format == "email") return R"([\w+-]+(\.[\w+-]+)*@[a-zA-Z0-9]+([.-][a-zA-Z0-9]+)*\.[a-zA-Z]{2,})";
  if (format == "ipv4") return R"(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d))";
  if (format.size() == 5 && format.starts_with("uuid") && format[4] >= '1' && format[4] <= '8')  // Pydantic's
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89abAB]{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", format[4]);
  return "";
}

std::string short_url_pattern() {
  return R"(https?://([a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?\.){0,4}[a-z]{2,20}(:[1-9]\d{0,3})?([/?][\w.~%/?&=+:@#,;!()-]{0,500})?)";
}

bool has_short_decimal(const NumberRange& range) {
  if (range.high - range.low >= 2e-6) return true;
  const double below = std::floor(range.low * 1e6);
  return range.has(below / 1e6) || range.has((below + 1) / 1e6) || range.has((below + 2) / 1e6);
}

std::string pattern_of_magnitudes(const NumberRange& range) {
  std::vector<std::string> patterns;
  for (const int sign : {1, -1}) add_magnitudes(range, sign, patterns);
  return patterns.empty() ? "" : fmt::format("\ufdd0({})", fmt::join(patterns, "|"));
}

}  // namespace octavo
