#include "infer/prompter.h"

#include <algorithm>

#include "core/error.h"
#include "text/chat/assistant.h"
#include "text/chat/completion.h"

namespace octavo {
namespace {

void add_new(std::vector<int32_t>& ids, std::optional<int32_t> id) {
  if (id && std::ranges::find(ids, *id) == ids.end()) ids.push_back(*id);
}

}  // namespace

Prompter::Prompter(const ModelFolder& folder) : Prompter(folder, folder.tokenizer()) {}

Prompter::Prompter(const ModelFolder& folder, Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)),
      why_no_chat_("the model has no chat template; use its instruct version, or give it a chat_template.jinja") {
  for (const int32_t id : folder.config().end_tokens) add_new(end_tokens_, id);
  add_new(end_tokens_, tokenizer_.end_token());
  try {
    chat_ = ChatTemplate::of(tokenizer_);
    if (chat_) {
      assistant_ = std::make_shared<Assistant>(ChatRenderer::of(tokenizer_).value(), answer(std::vector{0}).end_tokens);
    }
  } catch (const InputError& error) {  // plain prompts still work
    why_no_chat_ = error.what();
  }
}

Prompter Prompter::for_adapter(const ModelFolder& adapted) const {
  if (!holds_tokenizer(adapted.path())) return {adapted, with_template_in(adapted.path(), tokenizer_)};
  const Tokenizer own = adapted.tokenizer();
  if (const std::optional<int32_t> id = own.first_difference(tokenizer_))
    reject("{} has another tokenizer than the model: they differ at id {}; serve it over its own base",
           adapted.path().string(), *id);
  // A tokenizer is large, and most adapters have a mere copy.
  const bool is_copy =
      own.chat_fingerprint() == tokenizer_.chat_fingerprint() && own.end_token() == tokenizer_.end_token();
  const bool lacks_template = !ChatTemplate::of(own) && chat_;
  return {adapted, is_copy || lacks_template ? tokenizer_ : own};
}

Request Prompter::continuation(std::string_view text) const { return continuation(encode_prompt(tokenizer_, text)); }

Request Prompter::continuation(std::vector<int32_t> ids) const {
  if (ids.empty()) add_new(ids, tokenizer_.end_token());  // in training, it stood before each document
  if (ids.empty()) reject("the prompt is empty, and the tokenizer has no end token to start from; give it some text");
  return {.prompt = std::move(ids), .end_tokens = end_tokens_};
}

Request Prompter::answer(const Chat& chat) const {
  if (!chat_) throw InputError(why_no_chat_);
  return answer(chat_->encode_prompt(chat));
}

Request Prompter::answer(const StartedTurn& turn) const {
  Request request = answer(turn.prompt);
  request.grammar = turn.grammar;
  return request;
}

const Assistant& Prompter::assistant() const {
  if (!assistant_) throw InputError(why_no_chat_);
  return *assistant_;
}

Request Prompter::answer(std::vector<int32_t> ids) const {
  Request request = continuation(std::move(ids));
  if (chat_) add_new(request.end_tokens, chat_->end_of_turn());
  return request;
}

}  // namespace octavo
