#pragma once

#include <cstddef>
#include <string_view>

namespace octavo {

struct TokenizerParts;

/// The last place where the tokenizer cannot notice a cut, however the text goes on. Zero if there is none.
size_t find_last_cut(const TokenizerParts& parts, std::string_view text);

}  // namespace octavo
