#pragma once

#include <span>
#include <string>
#include <string_view>

namespace octavo {

/// The canonical code of a text's language, or empty unless that is sure.
std::string sure_language(std::string_view text);

/// The likeliest of these canonical codes, or of all languages if there are none. Empty if nothing speaks for any.
std::string likeliest_language(std::string_view text, std::span<const std::string> candidates);

struct LanguageCheck {
  bool agrees = false;    ///< with no hint, the likeliest language is the expected one
  std::string likeliest;  ///< if not: with no hint, and unless the two are easily confused
  bool is_sure = false;   ///< of that one, even with a hint of the expected
};

/// Holds a text against the canonical code that it is said to be in.
LanguageCheck check_language(std::string_view text, std::string_view expected);

/// "de" for `de-ch`.
inline std::string_view without_region(std::string_view code) { return code.substr(0, code.find('-')); }

}  // namespace octavo
