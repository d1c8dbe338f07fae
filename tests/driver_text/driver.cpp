// Answers a JSON list of requests on standard input, each for the tokenizer in its `folder`, or in its `file` as a
// string. A request has `ids` to decode, a `text` to encode, or `messages` and perhaps `variables` and
// `prompt_messages`. Its result has what came of it, or an `error`.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>

#include "core/error.h"
#include "text/chat/chat.h"
#include "text/utf8.h"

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

/// Encodes the text whole, and again in pieces, with a cut at every place that the tokenizer allows.
void encode(const Tokenizer& tokenizer, std::string_view text, Json& result) {
  result["ids"] = tokenizer.encode(text, {.add_end = true});
  std::vector<size_t> ends{text.size()};
  while (ends.back() > 0) ends.push_back(tokenizer.last_cut(text.substr(0, ends.back())));
  std::ranges::reverse(ends);
  std::vector<int32_t> ids;
  for (size_t i = 1; i < ends.size(); ++i) {
    const std::string_view piece = text.substr(ends[i - 1], ends[i] - ends[i - 1]);
    const EncodeOptions options{.after_cut = i > 1, .add_end = i + 1 == ends.size()};
    std::ranges::copy(tokenizer.encode(piece, options), std::back_inserter(ids));
  }
  result["pieces"] = ends.size() - 1;
  result["ids_of_pieces"] = text.empty() ? result["ids"] : Json(ids);
}

/// Decodes a token at a time, as a stream does.
void decode(const Tokenizer& tokenizer, const std::vector<int32_t>& ids, Json& result) {
  IncrementalDecoder decoder(tokenizer);
  std::string bytes;
  for (const int32_t id : ids) bytes += decoder.add({&id, 1});
  const std::string held = decoder.finish();
  result["text"] = replace_invalid_utf8(bytes + held);
  result["held_bytes"] = held.size();
}

void answer(const Tokenizer& tokenizer, const Json& request, Json& result) {
  if (request.contains("text")) encode(tokenizer, request["text"].get<std::string_view>(), result);
  if (request.contains("ids")) decode(tokenizer, request["ids"], result);
  if (!request.contains("messages")) return;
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
  std::string source;
  std::optional<Tokenizer> tokenizer;
  for (const Json& request : Json::parse(std::cin)) {
    Json result = Json::object();
    try {
      const bool is_file = request.contains("file");
      const std::string next = request.at(is_file ? "file" : "folder");
      if (next != source) tokenizer = is_file ? Tokenizer::from_json(next, "tokenizer.json") : Tokenizer::load(next);
      source = next;
      answer(*tokenizer, request, result);
    } catch (const InputError& error) {
      result["error"] = error.what();
    }
    results.push_back(result);
  }
  std::cout << results << '\n';
}
