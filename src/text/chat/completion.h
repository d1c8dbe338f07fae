#pragma once

// Tokenizing a prompt and its answer, so that training sees the very ids that inference will feed.

#include <span>
#include <string_view>
#include <vector>

#include "text/chat/chat.h"

namespace octavo {

/// The token with which an answer ends. Refuses a tokenizer that has none.
int32_t required_end_token(const Tokenizer& tokenizer);

/// Starts with the tokenizer's BOS once, whether or not the text has it too.
std::vector<int32_t> encode_prompt(const Tokenizer& tokenizer, std::string_view prompt);

/// The ids that `answer` has in the whole text, unless a token would span the two. It is then tokenized apart.
std::vector<int32_t> encode_answer(const Tokenizer& tokenizer, std::string_view prompt, std::string_view answer,
                                   bool match_special);

/// The prompt, and then the answer and the end token, which are marked.
MarkedIds join_answer(std::vector<int32_t> prompt, std::span<const int32_t> answer, int32_t end_token);

/// Special tokens count as such in both, but one that is typed does not double the BOS. A completion that ends in the
/// end token or in `end_of_turn`, apart from white space, ends there.
MarkedIds encode_completion(const Tokenizer& tokenizer, std::string_view prompt, std::string_view completion,
                            std::optional<int32_t> end_of_turn = {});

}  // namespace octavo
