#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "text/traced_text.h"

namespace octavo {

struct TokenizerParts;

/// The last place where the tokenizer cannot notice a cut, however the text goes on. Zero if there is none.
size_t find_last_cut(const TokenizerParts& parts, std::string_view text);

/// Places in a whole text where an added token starts, in order. Even a pipeline that has no other cuts has these.
std::vector<size_t> find_token_cuts(const TokenizerParts& parts, const TracedText& text);

}  // namespace octavo
