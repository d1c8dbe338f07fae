#pragma once

// Patterns for the values of which XGrammar's own grammars allow too many or too few.

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace octavo {

/// Empty for a format that XGrammar enforces well, or that is not enforced.
std::string pattern_of_format(std::string_view format);

/// Of web addresses that are shorter than kLongestShortUrl.
std::string short_url_pattern();
constexpr int64_t kLongestShortUrl = 1000;

struct NumberRange {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool has_low = true;  ///< or else the bound is exclusive
  bool has_high = true;

  bool has(double value) const {
    return (value > low || (has_low && value == low)) && (value < high || (has_high && value == high));
  }
};

/// Within bounds, XGrammar writes six decimals and no exponent. Whether it can write any number of the range.
bool has_short_decimal(const NumberRange& range);

/// Exponents and longer fractions, for each power of ten that the range has whole. Empty if it has none. It starts with
/// the noncharacter U+FDD0, by which a string's pattern is known to be for a number.
std::string pattern_of_magnitudes(const NumberRange& range);

}  // namespace octavo
