#pragma once

// The names of fields, as people type them.

#include <span>
#include <string>
#include <string_view>

#include "text/characters.h"

namespace octavo {

/// Trimmed and in lower case: the form in which names are compared.
std::string fold_name(std::string_view name);

/// For a message: in quotes, on one line, and cut if it is long.
std::string quote(std::string_view name);

/// "'en', 'de' and 'fr'", with only the first few of many.
std::string quote_all(std::span<const std::string_view> names);

}  // namespace octavo
