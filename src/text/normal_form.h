#pragma once

// Unicode's normal forms of valid UTF-8, by Unicode 9 as in the `tokenizers` library.

#include <string>
#include <string_view>

namespace octavo {

struct NormalForm {
  bool composed = false;    ///< the C of NFC and NFKC
  bool compatible = false;  ///< the K of NFKC and NFKD
};

/// Takes O(n log n) for any text.
std::string to_normal_form(std::string_view text, NormalForm form);

/// Whether nothing before it can change it, or be changed by what comes from it on.
bool starts_segment(char32_t character, NormalForm form);

/// The first segment that the form may change, as a part of `text`. Empty if there is none.
std::string_view first_unsettled_segment(std::string_view text, NormalForm form);

/// Whether a segment that starts with it may compose into another character.
bool may_compose(char32_t character, NormalForm form);

}  // namespace octavo
