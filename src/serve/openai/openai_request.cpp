#include "serve/openai/openai_request.h"

#include <atomic>
#include <charconv>
#include <random>

#include "core/log.h"
#include "core/random.h"
#include "serve/client.h"
#include "serve/fields.h"
#include "serve/limits.h"
#include "serve/openai/format_fields.h"

namespace octavo::serve {
namespace {

/// GenerationConfig checks the ranges. vLLM's clients send −1 for no limit.
DecodingOptions read_sampling(Fields& fields) {
  DecodingOptions options;
  for (const SamplingOption& option : kSamplingOptions) {
    const std::optional<Field> field = fields.take(option.name);
    if (!field) continue;
    options[option.name] =
        option.is_count() ? std::max(0.0, static_cast<double>(field->integer(-1, INT32_MAX))) : field->real();
  }
  return options;
}

void read_scope(Fields& fields, CompletionOptions& options) {
  const auto word = [&](std::string_view key) {
    const std::optional<Field> field = fields.take(key);
    return field ? field->word() : "";
  };
  options.user = joined_apart({word("user"), word("safety_identifier")});
  options.cache_scope = joined_apart({options.user, word("prompt_cache_key"), word("cache_salt")});
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& stop : field.items(kMostStops)) {
    stops.push_back(stop.text());
    if (stop.text().empty() || stop.text().size() > kMostStopBytes) {
      stop.refuse(fmt::format("must have from 1 to {} bytes", kMostStopBytes));
    }
  }
  return stops;
}

std::vector<LogitBias> read_biases(const Field& field) {
  std::vector<LogitBias> biases;
  for (const auto& [key, value] : field.members(kMostBiases)) {
    LogitBias& bias = biases.emplace_back(LogitBias{.value = static_cast<float>(value.real())});
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), bias.id);
    if (error != std::errc() || end != key.data() + key.size()) value.refuse("must have a token id as its key");
  }
  return biases;
}

bool read_stream_usage(const Field& field) {
  Fields fields(field);
  const bool usage = fields.flag("include_usage");
  fields.ignore({"include_obfuscation"});
  fields.only_neutral("continuous_usage_stats", {"false"});
  fields.refuse_rest();
  return usage;
}

CompletionOptions read_shared_options(Fields& fields, std::string_view body, int64_t fewest_tokens) {
  CompletionOptions options = read_output_options(fields);
  if (const auto choices = fields.take("n")) options.choices = choices->integer(1, kMostChoices);
  for (const std::string_view key : {"max_tokens", "max_completion_tokens"}) {
    if (const auto most = fields.take(key)) options.max_tokens = most->integer(fewest_tokens, INT32_MAX);
  }
  options.format =
      read_format(fields, body, fields.take("response_format"), json_member(body, "response_format"), ToolForm::nested);
  fields.only_neutral("best_of", {std::to_string(options.choices)});
  return options;
}

Prompt read_prompt(const Field& field) { return field.is_text() ? Prompt(field.text()) : Prompt(field.ids()); }

std::vector<Prompt> read_prompts(const Field& field, int64_t choices) {
  std::vector<Prompt> prompts;
  for (const Field& item : field.is_ids() ? std::vector{field} : field.items(kMostChoices)) {
    prompts.push_back(read_prompt(item));
  }
  if (prompts.empty()) field.refuse("is an empty list; give a string or token ids");
  if (prompts.size() * choices > kMostChoices) {
    field.refuse(fmt::format("and n ask for more than {}; send fewer at once", format_count(kMostChoices, "choice")));
  }
  return prompts;
}

void refuse_chat_features(Fields& fields) {
  fields.only_neutral("functions", {"[]"});
  fields.only_neutral("function_call", {"none", "auto"});
  for (const std::string_view key : {"audio", "moderation", "reasoning_effort", "web_search_options"}) {
    fields.only_neutral(key);
  }
  fields.only_neutral("modalities", {R"(["text"])"});
  fields.only_neutral("verbosity", {"medium"});
  fields.only_neutral("echo", {"false"});
  fields.ignore({"prediction"});  // only a hint for speed
}

}  // namespace

std::string read_model_name(Fields& fields) {
  const std::optional<Field> model = fields.take("model");
  return model ? model->text() : "";
}

CompletionOptions read_output_options(Fields& fields) {
  CompletionOptions options{
      .decoding = read_sampling(fields), .ignore_eos = fields.flag("ignore_eos"), .stream = fields.flag("stream")};
  const std::optional<Field> seed = fields.take("seed");
  options.seed = seed ? seed->bits() : fresh_bits();
  read_scope(fields, options);
  options.model = read_model_name(fields);
  if (const auto stops = fields.take("stop")) options.stops = read_stops(*stops);
  if (const auto ids = fields.take("stop_token_ids")) {
    for (const Field& id : ids->list(kMostStopTokens)) {
      options.stop_tokens.push_back(static_cast<int32_t>(id.integer(0, INT32_MAX)));
    }
  }
  if (const auto stream = fields.take("stream_options")) options.stream_usage = read_stream_usage(*stream);
  if (const auto biases = fields.take("logit_bias")) options.biases = read_biases(*biases);
  if (const auto least = fields.take("min_tokens")) options.min_tokens = least->integer(0, INT32_MAX);
  fields.ignore({"metadata", "store", "service_tier", "prompt_cache_retention", "prompt_cache_options"});
  return options;
}

CompletionRequest read_completion(std::string_view json) {
  const Body body(json);
  Fields fields = body.fields();
  const bool echo = fields.flag("echo");
  CompletionOptions options = read_shared_options(fields, json, echo ? 0 : 1);
  options.echo = echo;
  if (const auto count = fields.take("logprobs")) options.alternatives = count->integer(0, kMostAlternatives);
  std::vector<Prompt> prompts = read_prompts(fields.require("prompt"), options.choices);
  fields.only_neutral("suffix", {""});
  fields.refuse_rest();
  return {std::move(prompts), std::move(options)};
}

CompletionRequest read_chat_completion(std::string_view json) {
  const Body body(json);
  Fields fields = body.fields();
  CompletionRequest request{.options = read_shared_options(fields, json, 1)};
  request.options.is_chat = true;
  const std::optional<Field> top = fields.take("top_logprobs");
  const int64_t alternatives = top ? top->integer(0, kMostAlternatives) : 0;
  if (fields.flag("logprobs")) {
    request.options.alternatives = alternatives;
  } else if (alternatives > 0) {
    top->refuse("needs logprobs; set that to true");
  }
  request.prompts.emplace_back(read_chat(fields, json));
  refuse_chat_features(fields);
  fields.refuse_rest();
  return request;
}

uint64_t fresh_bits() {
  static const uint64_t key = uint64_t{std::random_device()()} << 32 | std::random_device()();
  static std::atomic<uint64_t> counter;
  return random_bits(key, counter++);
}

}  // namespace octavo::serve
