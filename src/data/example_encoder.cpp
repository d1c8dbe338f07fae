#include "data/example_encoder.h"

#include <algorithm>

#include "core/error.h"
#include "data/chat_choice.h"
#include "data/formats/json_value.h"
#include "io/checksum.h"
#include "text/characters.h"
#include "text/chat/completion.h"
#include "text/chat/values.h"
#include "translate/languages.h"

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

/// Refuses a chat that would teach the model to say nothing, with an InputError that does not name the row.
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

}  // namespace

uint64_t text_hash(std::string_view text) { return short_checksum(std::as_bytes(std::span(trimmed(text)))); }

ExampleEncoder::ExampleEncoder(const Tokenizer& tokenizer, const Translation& translation)
    : tokenizer_(tokenizer),
      end_token_(required_end_token(tokenizer)),
      has_own_template_(has_chat_template(tokenizer)) {
  chat_error_ = refusal_of([&] { chat_ = ChatTemplate::of(tokenizer_ = with_some_chat_template(tokenizer)); });
  if (chat_) rendered_chats_.emplace(tokenizer_, *chat_);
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
std::vector<Example> ExampleEncoder::examples_of(const Row& /*row*/) const {
  fail("a preference or a prompt is no single example");
}

std::vector<int32_t> ExampleEncoder::encode_prompt(const PromptRow& row) const {
  const auto* chat = std::get_if<Chat>(&row.prompt);
  if (chat == nullptr) return octavo::encode_prompt(tokenizer_, std::get<std::string>(row.prompt));
  require_support(ChatRow{});
  return chat_->encode_whole_prompt(*chat);
}

std::vector<int32_t> ExampleEncoder::encode_prompt(const TranslationRow& row) const {
  require_support(row);
  return translations_->prompt({row.from, row.to}, row.shown ? row.shown->first : row.source, row.guidance);
}

bool ExampleEncoder::shows_tags(const TranslationRow& row) const {
  require_support(row);
  return (translations_->cues_for(LanguagePair{row.from, row.to}.canonical()) & kTagsCue) != 0;
}

std::vector<Example> ExampleEncoder::encode_all(const DataRow& row) const {
  require_support(row);
  std::vector<Example> examples = std::visit([this](const auto& one) { return examples_of(one); }, row);
  bool trains = !examples.empty();
  for (Example& example : examples) {
    std::vector<bool>& is_answer = example.tokens.is_answer;
    if (!is_answer.empty()) is_answer.front() = false;  // nothing predicts the first token
    trains = trains && std::find(is_answer.begin(), is_answer.end(), true) != is_answer.end();
  }
  if (!trains) reject("it has nothing to train on; give it a text or an assistant's answer");
  return examples;
}

Example ExampleEncoder::encode(const DataRow& row) const {
  std::vector<Example> examples = encode_all(row);
  if (examples.size() > 1) {
    reject(
        "the chat template rewrites earlier turns, so no one sequence has all these answers in full; move all but the "
        "last to the prompt");
  }
  return std::move(examples.front());
}

std::vector<Example> ExampleEncoder::examples_of(const TextRow& row) const {
  const bool is_chat = rendered_chats_ && rendered_chats_->is_chat(row.text);
  const auto chat_ids = [&] {
    const std::string_view text = trimmed(row.text);
    std::vector<int32_t> ids = octavo::encode_prompt(tokenizer_, text);
    if (ids.back() != end_token_) return octavo::encode_prompt(tokenizer_, row.text);
    ids.pop_back();
    return ids;
  };
  const std::vector<int32_t> ids = is_chat ? chat_ids() : tokenizer_.encode_plain(row.text);
  Example example = example_of(join_answer({}, ids, end_token_), row.text, row.text);
  example.is_text = true;
  example.is_rendered_chat = is_chat;
  return {std::move(example)};
}

std::vector<Example> ExampleEncoder::examples_of(const IdsRow& row) const {
  const auto& [ids, is_answer] = row.tokens;
  for (const int32_t id : ids) {
    if (id >= 0 && id < tokenizer_.size()) continue;
    reject("it has the id {}, and the tokenizer only {} ids; use the model or the --tokenizer that made the rows", id,
           tokenizer_.size());
  }
  if (ids.size() < 2) return {};
  const auto answer = std::find(is_answer.begin() + 1, is_answer.end(), true) - is_answer.begin();
  const bool is_text = std::find(is_answer.begin() + 1, is_answer.end(), false) == is_answer.end();
  const std::span<const int32_t> all(ids);
  Example example = example_of(row.tokens, tokenizer_.decode(is_text ? all : all.first(answer)),
                               tokenizer_.decode(all.subspan(answer)));
  example.is_text = is_text;
  return {std::move(example)};
}

std::vector<Example> ExampleEncoder::examples_of(const CompletionRow& row) const {
  const std::optional<int32_t> end_of_turn = chat_ ? chat_->end_of_turn() : std::nullopt;
  Example example =
      example_of(encode_completion(tokenizer_, row.prompt, row.completion, end_of_turn), row.prompt, row.completion);
  example.is_rendered_chat = example.tokens.ids.back() != end_token_;  // so the model is saved to stop there too
  return {std::move(example)};
}

std::vector<Example> ExampleEncoder::examples_of(const ChatRow& row) const {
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
  Example shared = example_of({}, source, answer);
  shared.others.clear();
  for (const Message& message : row.chat.messages) {
    if (message.role != "system") shared.others.push_back(text_hash(message.content));
  }
  std::vector<MarkedIds> marked = chat_->encode_examples(row.chat, row.prompt_messages);
  check_answers(row, marked, tokenizer_);
  std::vector<Example> examples(marked.size(), shared);
  for (size_t index = 0; index < marked.size(); ++index) examples[index].tokens = std::move(marked[index]);
  return examples;
}

std::vector<Example> ExampleEncoder::examples_of(const TranslationRow& row) const {
  const std::string& source = row.shown ? row.shown->first : row.source;
  const std::string& target = row.shown ? row.shown->second : row.target;
  return {example_of(translations_->example({row.from, row.to}, source, target, row.guidance), row.source, row.target)};
}

}  // namespace octavo
