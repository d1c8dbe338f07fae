#include "serve/openai/completion_answer.h"

#include <fmt/core.h>

#include <ctime>
#include <utility>

#include "serve/http/exchange.h"
#include "serve/json_text.h"

namespace octavo::serve {
namespace {

std::string opening_of(const CompletionOptions& options, std::string_view model) {
  const std::string_view chat_object = options.stream ? "chat.completion.chunk" : "chat.completion";
  return fmt::format(R"({{"id":"{}-{:016x}","object":"{}","created":{},"model":{},"choices":[)",
                     options.is_chat ? "chatcmpl" : "cmpl", fresh_bits(),
                     options.is_chat ? chat_object : "text_completion", std::time(nullptr), json_string(model));
}

void add_reasoning_and_calls(Completion& choice, bool streams) {
  for (const AnswerPart& part : choice.output.parts()) {
    if (part.kind == AnswerPart::Kind::reasoning) choice.unsent_reasoning += part.text;
    if (part.id.empty()) continue;
    if (part.id == choice.last_call_id) {  // whose first piece had the name
      if (part.kind == AnswerPart::Kind::call) continue;
      add_item(choice.unsent_calls, fmt::format(R"({{"index":{},"function":{{"arguments":{}}}}})", choice.calls - 1,
                                                json_string(part.text)));
      continue;
    }
    const std::string index = streams ? fmt::format(R"("index":{},)", choice.calls) : "";
    add_item(choice.unsent_calls, '{' + index + call_fields(part.id, part.name, part.text) + '}');
    choice.last_call_id = part.id;
    ++choice.calls;
  }
}

}  // namespace

CompletionAnswer::CompletionAnswer(CompletionOptions options, std::string_view model, std::vector<Completion> choices,
                                   int64_t prompt_tokens)
    : options_(std::move(options)),
      opening_(opening_of(options_, model)),
      choices_(std::move(choices)),
      prompt_tokens_(prompt_tokens) {}

void CompletionAnswer::start(Exchange& exchange) {
  if (options_.stream) exchange.start_stream();
}

bool CompletionAnswer::add(Exchange& exchange, size_t index, Update update) {
  Completion& choice = choices_.at(index);
  choice.unsent += choice.output.add(update);
  add_reasoning_and_calls(choice, options_.stream);
  choice.cached_tokens = update.cached_tokens;
  if (choice.logprobs) choice.logprobs->add(update);
  output_tokens_ += std::ssize(update.tokens);

  const bool stops = choice.output.stopped() || update.finish == Finish::end_token;
  const bool ends = stops || update.finish != Finish::not_yet;
  const std::string_view stop = choice.calls > 0 ? R"("tool_calls")" : R"("stop")";
  if (ends) choice.finish_reason = stops ? stop : R"("length")";
  if (options_.stream && (ends || choice.logprobs || !choice.unsent.empty() || !choice.output.parts().empty())) {
    exchange.send_event(opening_ + take_choice(index) + (options_.stream_usage ? R"(],"usage":null})" : "]}"));
  }
  return ends;
}

void CompletionAnswer::finish(Exchange& exchange) {
  std::string body = opening_;
  for (size_t index = 0; !options_.stream && index < choices_.size(); ++index) {
    body.append(index == 0 ? "" : ",").append(take_choice(index));
  }
  body += fmt::format(R"(],"usage":{}}})", usage());
  if (options_.stream) {
    if (options_.stream_usage) exchange.send_event(body);
    exchange.end_stream();
  } else {
    exchange.reply(body);
  }
}

std::string CompletionAnswer::take_message(Completion& choice) const {
  const bool has_only_calls = !options_.stream && choice.calls > 0 && choice.unsent.empty();
  std::string fields = std::exchange(choice.has_begun, true) ? "" : R"("role":"assistant",)";
  fields += R"("content":)" + (has_only_calls ? "null" : json_string(std::exchange(choice.unsent, {})));
  if (!choice.unsent_reasoning.empty()) {
    fields += R"(,"reasoning_content":)" + json_string(std::exchange(choice.unsent_reasoning, {}));
  }
  if (!choice.unsent_calls.empty()) fields += R"(,"tool_calls":[)" + std::exchange(choice.unsent_calls, {}) + ']';
  return options_.stream ? R"("delta":{)" + fields + '}' : R"("message":{)" + fields + R"(,"refusal":null})";
}

std::string CompletionAnswer::take_choice(size_t index) {
  Completion& choice = choices_[index];
  const std::string content =
      options_.is_chat ? take_message(choice) : R"("text":)" + json_string(std::exchange(choice.unsent, {}));
  return fmt::format(R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", index, content,
                     choice.logprobs ? choice.logprobs->take() : "null", choice.finish_reason);
}

std::string CompletionAnswer::usage() const {
  int64_t cached = 0;  // a prompt counts once, however many choices it has
  for (size_t index = 0; index < choices_.size(); index += options_.choices) cached += choices_[index].cached_tokens;
  int64_t reasoning = 0;
  for (const Completion& choice : choices_) reasoning += choice.output.reasoning_tokens();
  return fmt::format(R"({{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}},)"
                     R"("completion_tokens_details":{{"reasoning_tokens":{}}}}})",
                     prompt_tokens_, output_tokens_, prompt_tokens_ + output_tokens_, cached, reasoning);
}

}  // namespace octavo::serve
