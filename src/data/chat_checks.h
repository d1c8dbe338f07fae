#pragma once

#include "data/rows.h"

namespace octavo {

/// Refuses a chat that would teach the model to say nothing, with an InputError that does not name the row.
void check_answers(const ChatRow& row, std::span<const MarkedIds> examples, const Tokenizer& tokenizer);

}  // namespace octavo
