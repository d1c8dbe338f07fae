#pragma once

// sacreBLEU's tokenizers `13a` and `zh`. Each gives a line with white space between its words, and after the last.

#include <string>
#include <string_view>

namespace octavo {

std::string spaced_as_13a(std::string_view line);
std::string spaced_as_zh(std::string_view line);

}  // namespace octavo
