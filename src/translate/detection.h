#pragma once

#include <span>
#include <string>
#include <string_view>

namespace octavo {

/// The canonical code of a text's language, or empty unless that is sure.
std::string sure_language(std::string_view text);

/// The likeliest of these canonical codes, or of all languages if there are none. Empty if nothing speaks for any.
std::string likeliest_language(std::string_view text, std::span<const std::string> candidates);

/// "de" for `de-ch`.
inline std::string_view without_region(std::string_view code) { return code.substr(0, code.find('-')); }

}  // namespace octavo
