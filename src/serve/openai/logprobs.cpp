#include "serve/openai/logprobs.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "serve/json_text.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace octavo::serve {
namespace {

/// JSON has no infinity, and this is OpenAI's stand-in.
float bounded(float log_probability) { return log_probability > -9999 ? log_probability : -9999; }

std::string chat_fields(const Tokenizer& tokenizer, const Choice& choice) {
  const std::string bytes = tokenizer.token_text(choice.id);
  std::string numbers;
  for (const unsigned char byte : bytes) add_item(numbers, std::to_string(byte));
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", spelling(bytes), bounded(choice.log_probability),
                     numbers);
}

/// The alternatives, and the token itself. Of two with one spelling, the likelier stays.
std::string alternatives_object(const Tokenizer& tokenizer, const Token& token) {
  std::vector<std::string> keys;
  std::string items;
  const auto add = [&](const Choice& choice) {
    std::string key = spelling(tokenizer.token_text(choice.id));
    if (std::ranges::find(keys, key) != keys.end()) return;
    add_item(items, fmt::format("{}:{}", key, bounded(choice.log_probability)));
    keys.push_back(std::move(key));
  };
  for (const Choice& choice : token.alternatives) add(choice);
  add(token);
  return '{' + items + '}';
}

}  // namespace

std::string spelling(std::string_view bytes) {
  if (!find_invalid_utf8(bytes)) return json_string(bytes);
  std::string spelled = "bytes:";
  for (const unsigned char byte : bytes) spelled += fmt::format("\\x{:02x}", byte);
  return json_string(spelled);
}

Logprobs::Logprobs(const Tokenizer& tokenizer, std::span<const int32_t> prompt, std::string_view text, bool echo)
    : tokenizer_(&tokenizer), decoder_(tokenizer) {
  for (const int32_t id : prompt) {
    if (echo) prompt_offsets_.push_back(static_cast<int32_t>(offset_));
    std::string piece = decoder_.add({&id, 1});
    // A special token decodes to nothing, but may have been typed.
    if (piece.empty() && text.starts_with(tokenizer.token_text(id))) piece = tokenizer.token_text(id);
    offset_ += jinja::count_characters(text.substr(0, piece.size()));
    text.remove_prefix(std::min(text.size(), piece.size()));
  }
  offset_ += jinja::count_characters(text);
  if (!echo) return;
  tokens_ = spelling(tokenizer.token_text(prompt.front()));
  values_ = alternatives_ = "null";
  offsets_ = "0";
}

void Logprobs::add(const Update& update) {
  for (const Token& token : update.prompt_tokens) add_to_completion(token, prompt_offsets_.at(prompt_index_++));
  for (const Token& token : update.tokens) {
    if (is_chat_) {
      add_to_chat(token);
    } else {
      add_to_completion(token, offset_);
      offset_ += jinja::count_characters(decoder_.add({&token.id, 1}));
    }
  }
}

void Logprobs::add_to_chat(const Token& token) {
  std::string likeliest;
  for (const Choice& choice : token.alternatives) add_item(likeliest, '{' + chat_fields(*tokenizer_, choice) + '}');
  add_item(tokens_, fmt::format(R"({{{},"top_logprobs":[{}]}})", chat_fields(*tokenizer_, token), likeliest));
}

void Logprobs::add_to_completion(const Token& token, int64_t offset) {
  add_item(tokens_, spelling(tokenizer_->token_text(token.id)));
  add_item(values_, fmt::format("{}", bounded(token.log_probability)));
  add_item(alternatives_, alternatives_object(*tokenizer_, token));
  add_item(offsets_, std::to_string(offset));
}

std::string Logprobs::take() {
  if (is_chat_) return fmt::format(R"({{"content":[{}],"refusal":null}})", std::exchange(tokens_, {}));
  return fmt::format(R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
                     std::exchange(tokens_, {}), std::exchange(values_, {}), std::exchange(alternatives_, {}),
                     std::exchange(offsets_, {}));
}

}  // namespace octavo::serve
