#pragma once

#include <string>
#include <vector>

namespace octavo::serve {

/// Undoes percent-encoding. A `%` that starts no escape stays, as in browsers.
std::string percent_decoded(std::string_view text);

/// The keys and values of application/x-www-form-urlencoded, in order. Refuses invalid UTF-8.
std::vector<std::pair<std::string, std::string>> read_form(std::string_view form);

}  // namespace octavo::serve
