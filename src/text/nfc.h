#pragma once

#include <string>
#include <string_view>

namespace octavo {

/// Normalization form C of valid UTF-8, by Unicode 9 as in the `tokenizers` library. Takes O(n log n) for any text.
std::string to_nfc(std::string_view text);

}  // namespace octavo
