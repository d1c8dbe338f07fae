#include "api/requests.h"

#include <algorithm>

#include "api/boundary.h"
#include "api/sampling_fields.h"
#include "core/error.h"
#include "text/chat/assistant.h"
#include "translate/engine/language_choice.h"

namespace octavo::api {
namespace {

template <class Field>
std::vector<Field> list_of(const std::vector<Token>& tokens, Field Choice::*field) {
  std::vector<Field> list(tokens.size());
  std::ranges::transform(tokens, list.begin(), field);
  return list;
}

OutputFormat format_of(const v1::GenerateOptions& options) {
  using enum OutputFormat::Kind;
  std::vector<OutputFormat> asked;
  if (options.json_object) asked.push_back({json_object});
  if (options.json_schema) asked.push_back({json_schema, *options.json_schema});
  if (options.regex) asked.push_back({regex, *options.regex});
  if (options.choices) asked.push_back({choice, "", *options.choices});
  if (asked.size() > 1) reject("json_object, json_schema, regex and choices exclude each other; give only one");
  return asked.empty() ? OutputFormat() : asked.front();
}

StartedTurn start_turn(const v1::Chat& asked, OutputFormat format, const Prompter& prompter) {
  Chat chat{.variables = asked.variables};
  for (const auto& [role, content, extras] : asked.messages)
    chat.messages.push_back({role == "developer" ? "system" : role, content, extras});
  using Ending = TurnOptions::Ending;
  return prompter.assistant().start(std::move(chat),
                                    {.tools = asked.tools,
                                     .choice = static_cast<TurnOptions::Choice>(asked.tool_choice),
                                     .allowed = asked.allowed_tools,
                                     .parallel_calls = asked.parallel_tool_calls,
                                     .ending = asked.continue_final_message ? Ending::open_message : Ending::new_turn,
                                     .format = std::move(format),
                                     .streams_calls = asked.stream_tool_calls});
}

TextRequest text_request(const v1::Request& asked, const Prompter& prompter) {
  if (const auto* chat = std::get_if<v1::Chat>(&asked.prompt)) {
    const StartedTurn turn = start_turn(*chat, format_of(asked.options), prompter);
    return {prompter.answer(turn), {prompter.tokenizer(), turn.continued(), asked.options.stop, turn.syntax}};
  }
  const auto* text = std::get_if<std::string>(&asked.prompt);
  Request request = text != nullptr ? prompter.continuation(*text)
                                    : prompter.continuation(std::get<std::vector<int32_t>>(asked.prompt));
  request.grammar = grammar_of(format_of(asked.options));
  return {request, {prompter.tokenizer(), request.prompt, asked.options.stop}};
}

void add_parts(std::span<const AnswerPart> parts, std::string& reasoning, std::vector<v1::ToolCall>& calls) {
  for (const AnswerPart& part : parts) {
    if (part.kind == AnswerPart::Kind::reasoning) reasoning += part.text;
    if (part.kind == AnswerPart::Kind::call) calls.push_back({part.id, part.name, part.text});
  }
}

Splitting to_private(v1::Splitting splitting) {
  switch (splitting) {
    case v1::Splitting::sentences: return Splitting::sentences;
    case v1::Splitting::paragraphs: return Splitting::paragraphs;
    case v1::Splitting::lines: return Splitting::lines;
    case v1::Splitting::none: return Splitting::none;
  }
  reject("splitting is none of its named values");
}

}  // namespace

TextRequest start_request(const v1::Request& asked, const Prompter& prompter, const GenerationConfig& generation,
                          const RequestLimits& limits) {
  const v1::GenerateOptions& options = asked.options;
  if (std::ranges::any_of(options.stop, &std::string::empty)) reject("a stop text is empty; leave it out");
  TextRequest started = text_request(asked, prompter);
  Request& request = started.request;
  request.max_tokens = options.max_tokens;
  request.sampling.seed = options.seed;
  request.beams = options.beams;
  DecodingOptions decoding{.length_penalty = options.length_penalty};
  for_each_sampling_field(options, [&](const char* name, const auto& value) { decoding[name] = value; });
  generation.apply(decoding, kUsualTemperature, request);
  request.score_prompt = options.prompt_logprobs;
  request.min_tokens = options.min_tokens;
  request.end_tokens.insert(request.end_tokens.end(), options.stop_token_ids.begin(), options.stop_token_ids.end());
  for (const auto& [id, bias] : options.logit_bias) request.biases.push_back({id, static_cast<float>(bias)});
  fit_to_context(request, limits);
  limits.check(request);
  limits.compile_grammar(request);
  started.text.expect_at_most(request.max_tokens);

  started.on_output = [&on_chunk = options.on_chunk](std::string_view added, const Update& update,
                                                     std::span<const AnswerPart> parts) {
    std::string reasoning;
    std::vector<v1::ToolCall> calls;
    add_parts(parts, reasoning, calls);
    std::vector<v1::ToolCall> deltas;
    for (const AnswerPart& part : parts) {
      if (part.kind == AnswerPart::Kind::arguments) deltas.push_back({part.id, part.name, part.text});
    }
    return !on_chunk || call_back(on_chunk, {added, list_of(update.tokens, &Choice::id), reasoning, calls, deltas});
  };
  return started;
}

void fill_in(v1::Completion& completion, Generation result) {
  completion.text = std::move(result.text);
  completion.ids = list_of(result.output.tokens, &Choice::id);
  completion.logprobs = list_of(result.output.tokens, &Choice::log_probability);
  completion.prompt_logprobs = list_of(result.output.prompt_tokens, &Choice::log_probability);
  add_parts(result.parts, completion.reasoning, completion.tool_calls);
  const auto stop = completion.tool_calls.empty() ? v1::FinishReason::stop : v1::FinishReason::tool_calls;
  completion.finish_reason = result.cancelled ? v1::FinishReason::cancelled
                             : result.stopped ? stop
                                              : v1::FinishReason::length;
}

TranslateOptions to_private(const v1::TranslateOptions& asked, const Translator& translator) {
  std::vector<content::Term> terms;
  terms.reserve(asked.glossary.size());
  for (const auto& [source, target] : asked.glossary) terms.push_back({source, target});
  TranslateOptions options{.pair = resolve_languages(translator.translation(), {asked.from, asked.to}),
                           .splitting = to_private(asked.splitting),
                           .beams = asked.beams,
                           .length_penalty = asked.length_penalty,
                           .tags = {static_cast<content::TagHandling>(asked.tag_handling), asked.outline_detection,
                                    asked.ignore_tags, asked.splitting_tags, asked.non_splitting_tags},
                           .glossary = terms.empty() ? nullptr : std::make_shared<content::Glossary>(terms),
                           .formality = static_cast<Formality>(asked.formality),
                           .context = asked.context,
                           .preserves_formatting = asked.preserve_formatting,
                           .alternatives = asked.alternatives,
                           .lists_sentences = true};
  // A line break in HTML is only a space.
  if (asked.tag_handling == v1::TagHandling::html && options.splitting == Splitting::sentences)
    options.splitting = Splitting::paragraphs;
  translator.check(options);
  return options;
}

v1::Translation to_public(Translated done) {
  v1::Translation result{std::move(done.text), done.divided,         done.unended,
                         done.omitted,         std::move(done.from), std::move(done.alternatives)};
  for (TranslatedSentence& one : done.sentences)
    result.sentences.push_back(
        {std::move(one.source), std::move(one.text), one.confidence, one.is_from_memory, std::move(one.alternatives)});
  return result;
}

}  // namespace octavo::api
