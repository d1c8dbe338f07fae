#pragma once

#include "text/chat/answers.h"

namespace octavo {

/// See ChatTemplate::encode_examples().
std::vector<MarkedIds> encode_chat_examples(const AnswerMarker& marker, const Chat& chat, size_t prompt_messages);

}  // namespace octavo
