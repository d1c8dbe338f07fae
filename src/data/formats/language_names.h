#pragma once

// Languages as people name them in a table's header.

#include <string>
#include <string_view>

namespace octavo {

/// "de" for German, Deutsch or allemand, and "en-GB" for "English (UK)". Empty for anything else, a code included.
std::string language_named(std::string_view name);

/// That code, or else `name` itself.
std::string as_language_code(std::string_view name);

}  // namespace octavo
