#include "serve/openai/openai.h"

#include "core/error.h"
#include "core/log.h"
#include "core/random.h"
#include "serve/json_text.h"
#include "serve/limits.h"
#include "serve/openai/completion_answer.h"
#include "serve/openai/response_answer.h"
#include "text/utf8.h"

namespace octavo::serve {
namespace {

constexpr int64_t kUsualCompletionTokens = 16;  ///< OpenAI's default

/// A prompt's request, and the reader of its output.
struct StartedPrompt {
  Request request;
  OutputText output;
};

StartedPrompt tokenized(const Prompter& prompter, const Prompt& prompt, const CompletionOptions& options,
                        const std::shared_ptr<const Grammar>& grammar) {
  if (const auto* chat = std::get_if<ChatPrompt>(&prompt)) {
    const StartedTurn turn = start_turn(prompter, *chat);
    return {prompter.answer(turn), {prompter.tokenizer(), turn.continued(), options.stops, turn.syntax}};
  }
  const auto* text = std::get_if<std::string>(&prompt);
  Request request =
      text != nullptr ? prompter.continuation(*text) : prompter.continuation(std::get<std::vector<int32_t>>(prompt));
  request.grammar = grammar;
  return {request, {prompter.tokenizer(), request.prompt, options.stops}};
}

void apply_options(const ServedModel& model, const CompletionOptions& options, Request& request) {
  const int64_t room = std::max<int64_t>(1, model.limits.room_after(std::ssize(request.prompt)));
  const int64_t usual = std::max(kUsualCompletionTokens, options.min_tokens);
  request.max_tokens = options.max_tokens.value_or(options.is_chat ? room : std::min(room, usual));
  request.biases = options.biases;
  request.min_tokens = options.min_tokens;
  if (options.ignore_eos && request.grammar && !request.grammar->spec().is_open) {
    request.min_tokens = request.max_tokens;  // it still has to end where its format does
  } else if (options.ignore_eos) {
    request.end_tokens.clear();
  }
  for (const int32_t id : options.stop_tokens) {
    if (id >= model.limits.vocabulary) {
      reject("stop_token_ids: {} is not among the model's ids, 0 to {}", id, model.limits.vocabulary - 1);
    }
    request.end_tokens.push_back(id);
  }
  request.sampling.seed = options.seed;
  model.generation.apply(options.decoding, kProtocolTemperature, request);
  request.alternatives = options.alternatives.value_or(0);
  request.score_prompt = options.echo && (options.alternatives || request.max_tokens == 0);
  model.limits.check(request);
}

Completion completion_for(const Tokenizer& tokenizer, const Prompt& prompt, const StartedPrompt& started,
                          const CompletionOptions& options) {
  const std::vector<int32_t>& ids = started.request.prompt;
  Completion completion{started.output};
  if (options.is_chat && options.alternatives) completion.logprobs.emplace(tokenizer);
  if (options.is_chat || !(options.echo || options.alternatives)) return completion;
  const auto* typed = std::get_if<std::string>(&prompt);
  std::string text = typed != nullptr ? *typed : replace_invalid_utf8(tokenizer.decode(ids));
  if (options.alternatives) completion.logprobs.emplace(tokenizer, ids, text, options.echo);
  if (options.echo) completion.unsent = std::move(text);
  return completion;
}

/// What one HTTP request may make the server hold.
struct Allowance {
  int64_t prompt_tokens = 0;
  int64_t log_probabilities = 0;

  void spend(const Request& request, const CompletionOptions& options) {
    const int64_t length = std::ssize(request.prompt);
    prompt_tokens += length * options.choices;
    if (prompt_tokens > kMostTokens) {
      reject("the prompts, times n, have more than {}; send fewer at once", format_count(kMostTokens, "token"));
    }
    if (options.stream || !options.alternatives) return;
    log_probabilities +=
        (request.max_tokens + (options.echo ? length : 0)) * (request.alternatives + 1) * options.choices;
    if (log_probabilities > kMostTokens) {
      reject("the answer could have more than {} log-probabilities; stream it, or lower max_tokens",
             format_count(kMostTokens));
    }
  }
};

}  // namespace

StartedTurn start_turn(const Prompter& prompter, const ChatPrompt& prompt) {
  if (prompt.has_calls) prompter.assistant().require_calls();
  return prompter.assistant().start(prompt.chat, prompt.turn);
}

Work prepare_completion(const ModelCatalog& models, CompletionRequest request, const Client& client) {
  const CompletionOptions& options = request.options;
  Work work{.sender = client.sender(options.user, options.cache_scope), .model = models.named(options.model)};
  const ServedModel& model = *work.model;
  std::vector<Completion> choices;
  Allowance allowance;
  const std::shared_ptr<const Grammar> grammar = options.is_chat ? nullptr : grammar_of(options.format);
  for (Prompt& prompt : request.prompts) {
    if (auto* chat = std::get_if<ChatPrompt>(&prompt)) {
      chat->turn.format = options.format;
      chat->turn.streams_calls = options.stream;
    }
    StartedPrompt started = tokenized(model.prompter, prompt, options, grammar);
    Request& first = started.request;
    apply_options(model, options, first);
    allowance.spend(first, options);
    started.output.expect_at_most(first.max_tokens);
    choices.insert(choices.end(), options.choices,
                   completion_for(model.prompter.tokenizer(), prompt, started, options));
    work.requests.insert(work.requests.end(), options.choices, first);
  }
  // The first keeps the seed, and so gives what `generate` does.
  for (size_t index = 1; index < work.requests.size(); ++index) {
    work.requests[index].sampling.seed = random_bits(options.seed, index);
  }
  if (!options.response_settings.empty()) {
    work.answer = std::make_shared<ResponseAnswer>(options, model.name, work.requests.front(), choices.front().output);
    return work;
  }
  const int64_t prompt_tokens = allowance.prompt_tokens / options.choices;
  work.answer =
      std::make_shared<CompletionAnswer>(std::move(request.options), model.name, std::move(choices), prompt_tokens);
  return work;
}

std::string model_entry(const ServedModel& model, const ServedModel& base) {
  return fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"octavo","max_model_len":{}{}}})",
                     json_string(model.name), model.loaded, model.limits.context,
                     model.adapter ? R"(,"parent":)" + json_string(base.name) : "");
}

}  // namespace octavo::serve
