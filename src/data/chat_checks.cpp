#include "data/chat_checks.h"

#include <algorithm>

#include "data/formats/json_value.h"
#include "data/formats/names.h"
#include "text/chat/values.h"

namespace octavo {
namespace {

bool is_call(const Value& field) {
  const bool is_filled = field.is_text() ? !field.is_blank() : !field.items.empty();
  return is_filled && (field.name == "tool_calls" || field.name == "function_call");
}

bool has_calls(const Message& message) {
  return !message.extras.empty() && std::ranges::any_of(parse_value(message.extras).items, is_call);
}

void check_marked(const MarkedIds& tokens, const Tokenizer& tokenizer) {
  bool says_something = false;
  for (size_t at = 0; at < tokens.ids.size(); ++at) {
    if (!tokens.is_answer[at]) continue;
    const bool is_last = at + 1 == tokens.ids.size() || !tokens.is_answer[at + 1];
    if (!says_something && !(is_last && tokenizer.is_added(tokens.ids[at]))) {
      says_something = tokenizer.token_text(tokens.ids[at]).find_first_not_of(" \t\r\n") != std::string::npos;
    }
    if (is_last && !std::exchange(says_something, false)) {
      reject("the chat template leaves only the end token of an answer; add text to it, or give it \"weight\": 0");
    }
  }
}

}  // namespace

void check_answers(const ChatRow& row, std::span<const MarkedIds> examples, const Tokenizer& tokenizer) {
  for (size_t index = row.prompt_messages; index < row.chat.messages.size(); ++index) {
    const Message& message = row.chat.messages[index];
    const bool is_trained = message.role == "assistant" && weight_of(message) != false;
    if (is_trained && trim(message.content).empty() && !has_calls(message)) {
      reject("message {} is an empty answer; write the answer there, or give it \"weight\": 0", index + 1);
    }
  }
  for (const MarkedIds& example : examples) check_marked(example, tokenizer);
}

}  // namespace octavo
