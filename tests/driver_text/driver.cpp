// Answers a JSON list of requests on standard input, each for the tokenizer in its `folder`. A request has `ids` to
// decode, or `messages` and perhaps `variables` and `prompt_messages`. Its result has what came of it, or an `error`.

#include <nlohmann/json.hpp>

#include <iostream>

#include "core/error.h"
#include "text/chat/chat.h"

namespace octavo {
namespace {

using Json = nlohmann::ordered_json;

Chat chat_of(const Json& request) {
  Chat chat{.variables = request.value("variables", Json()).empty() ? "" : request["variables"].dump()};
  for (Json fields : request.at("messages")) {
    Message message{fields.at("role")};
    fields.erase("role");
    if (fields["content"].is_string()) {
      message.content = fields["content"];
      fields.erase("content");
    }
    if (!fields.empty()) message.extras = fields.dump();
    chat.messages.push_back(message);
  }
  return chat;
}

void answer(const Tokenizer& tokenizer, const Json& request, Json& result) {
  if (request.contains("ids")) {
    result["text"] = tokenizer.decode(request["ids"].get<std::vector<int32_t>>());
    return;
  }
  const ChatTemplate chat_template = ChatTemplate::of(tokenizer).value();
  const Chat chat = chat_of(request);
  result["text"] = chat_template.render(chat, false).bytes();
  result["prompt"] = chat_template.render(chat, true).bytes();
  result["prompt_ids"] = chat_template.encode_prompt(chat);
  result["end_of_turn"] = chat_template.end_of_turn().value_or(-1);
  for (const MarkedIds& marked : chat_template.encode_examples(chat, request.value("prompt_messages", 0))) {
    result["examples"].push_back({{"ids", marked.ids}, {"is_answer", marked.is_answer}});
  }
}

}  // namespace
}  // namespace octavo

int main() {
  using namespace octavo;
  Json results = Json::array();
  std::string folder;
  std::optional<Tokenizer> tokenizer;
  for (const Json& request : Json::parse(std::cin)) {
    Json result = Json::object();
    try {
      if (request.at("folder") != folder) tokenizer = Tokenizer::load(request["folder"].get<std::string>());
      folder = request["folder"];
      answer(*tokenizer, request, result);
    } catch (const InputError& error) {
      result["error"] = error.what();
    }
    results.push_back(result);
  }
  std::cout << results << '\n';
}
