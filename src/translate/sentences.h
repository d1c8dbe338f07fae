#pragma once

#include <string_view>
#include <vector>

namespace octavo {

/// Parts of the text, which is valid UTF-8, with only white space left between them. A short quotation or bracket is
/// never divided. `language` is a canonical code. Takes linear time.
std::vector<std::string_view> split_sentences(std::string_view text, std::string_view language);

}  // namespace octavo
