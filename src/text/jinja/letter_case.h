#pragma once

#include <cstdint>
#include <string_view>

#include "text/traced_text.h"

namespace octavo::jinja {

enum class Case : uint8_t {
  lower,
  upper,
  sentence,  ///< `capitalize`
  title,     ///< the method, for which a word is a run of letters
  heading,   ///< the filter `title`, for which one follows a space, a hyphen or a bracket
};

TracedText change_case(const TracedText& text, Case wanted);

/// Whether the text has letters, and all are of this case, which is lower or upper.
bool has_case(std::string_view text, Case wanted);

}  // namespace octavo::jinja
