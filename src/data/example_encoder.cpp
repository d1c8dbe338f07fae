#include "data/example_encoder.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "data/chat_checks.h"
#include "data/chat_choice.h"
#include "io/checksum.h"
#include "text/completion.h"
#include "text/languages.h"

namespace octavo {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Examples that ask nothing are told apart by their answers.
Example example_of(MarkedIds tokens, std::string_view source, std::string_view answer) {
  return {.tokens = std::move(tokens),
          .source = text_hash(trimmed(source).empty() ? answer : source),
          .others = {text_hash(answer)}};
}

/// What `make` throws as bad input, if anything.
template <class Make>
std::exception_ptr refusal_of(const Make& make) {
  try {
    make();
    return nullptr;
  } catch (const InputError&) {
    return std::current_exception();
  }
}

}  // namespace

uint64_t text_hash(std::string_view text) { return short_checksum(std::as_bytes(std::span(trimmed(text)))); }

ExampleEncoder::ExampleEncoder(const Tokenizer& tokenizer, const Translation& translation)
    : tokenizer_(tokenizer), end_token_(required_end_token(tokenizer)) {
  chat_error_ = refusal_of([&] { chat_ = ChatTemplate::of(tokenizer_ = with_some_chat_template(tokenizer)); });
  translation_error_ = refusal_of([&] { translations_.emplace(tokenizer, translation); });

  Checksum checksum;
  checksum.add(fmt::format("{} {} {} {:d} {}", tokenizer.fingerprint(), tokenizer_.chat_fingerprint(),
                           translation.pattern.size(), translation.chat, translation.pattern));
  for (const auto& [code, name] : translation.names) {
    if (name != language_name(code)) checksum.add(fmt::format("\n{}={}", code, name));
  }
  fingerprint_ = checksum.hex();
}

void ExampleEncoder::require_support(const DataRow& row) const {
  if (chat_error_ && std::holds_alternative<ChatRow>(row)) std::rethrow_exception(chat_error_);
  if (translation_error_ && std::holds_alternative<TranslationRow>(row)) std::rethrow_exception(translation_error_);
}

template <class Row>
Example ExampleEncoder::encode_one(const Row& /*row*/) const {
  fail("a preference or a prompt is no single example");
}

std::vector<int32_t> ExampleEncoder::encode_prompt(const PromptRow& row) const {
  const auto* chat = std::get_if<Chat>(&row.prompt);
  if (chat == nullptr) return octavo::encode_prompt(tokenizer_, std::get<std::string>(row.prompt));
  require_support(ChatRow{});
  return chat_->encode_prompt(*chat);
}

std::vector<int32_t> ExampleEncoder::encode_prompt(const TranslationRow& row) const {
  require_support(row);
  return translations_->prompt({row.from, row.to}, row.source);
}

Example ExampleEncoder::encode(const DataRow& row) const {
  require_support(row);
  Example example = std::visit([this](const auto& one) { return encode_one(one); }, row);
  std::vector<bool>& is_answer = example.tokens.is_answer;
  if (!is_answer.empty()) is_answer.front() = false;  // nothing predicts the first token
  if (std::find(is_answer.begin(), is_answer.end(), true) == is_answer.end()) {
    reject("it has nothing to train on; give it a text or an assistant's answer");
  }
  return example;
}

Example ExampleEncoder::encode_one(const TextRow& row) const {
  Example example = example_of(join_answer({}, tokenizer_.encode_plain(row.text), end_token_), row.text, row.text);
  example.is_text = true;
  return example;
}

Example ExampleEncoder::encode_one(const CompletionRow& row) const {
  return example_of(encode_completion(tokenizer_, row.prompt, row.completion), row.prompt, row.completion);
}

Example ExampleEncoder::encode_one(const ChatRow& row) const {
  // The system's message is left out, since a question is the same under another.
  std::string source;
  std::string_view answer;
  for (size_t index = 0; index < row.chat.messages.size(); ++index) {
    const Message& message = row.chat.messages[index];
    if (message.role == "assistant" && index >= row.prompt_messages) {
      answer = message.content;
      break;
    }
    if (message.role != "system") source += message.content + '\n';
  }
  Example example = example_of(chat_->encode_answers(row.chat, row.prompt_messages), source, answer);
  if (!check_all_is_written(*chat_, row.chat) && !warned_of_system_.test_and_set()) {
    warn("the chat template leaves out system messages, so training does not see them; --chat-template gives another");
  }
  check_answers(row, example.tokens, tokenizer_);
  example.others.clear();
  for (const Message& message : row.chat.messages) {
    if (message.role != "system") example.others.push_back(text_hash(message.content));
  }
  return example;
}

Example ExampleEncoder::encode_one(const TranslationRow& row) const {
  return example_of(translations_->example({row.from, row.to}, row.source, row.target), row.source, row.target);
}

}  // namespace octavo
