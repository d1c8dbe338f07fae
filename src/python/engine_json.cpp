#include "python/engine_json.h"

#include <algorithm>
#include <array>

#include "api/sampling_fields.h"

namespace octavo::python {
namespace {

using nlohmann::json;

// Each is in the order of its enum.
constexpr std::array kDeviceNames{"auto", "cpu", "cuda"};
constexpr std::array kPrecisionNames{"auto", "fp8", "bf16", "fp32"};
constexpr std::array kSplittingNames{"sentences", "paragraphs", "lines", "none"};
constexpr std::array kTagHandlingNames{"none", "html", "xml"};
constexpr std::array kFormalityNames{"default", "more", "less"};
constexpr std::array kFinishNames{"stop", "length", "cancelled", "tool_calls"};
constexpr std::array kToolChoiceNames{"auto", "none", "required"};

template <class Field>
void read_option(const json& given, const char* name, Field& field) {
  if (given.contains(name)) given.at(name).get_to(field);
}

template <class Value>
void read_option(const json& given, const char* name, std::optional<Value>& field) {
  if (given.contains(name)) field = given.at(name).get<Value>();
}

/// Python has checked that it is one of the names.
template <class Enum, size_t count>
void read_option(const json& given, const char* name, Enum& field, const std::array<const char*, count>& names) {
  if (!given.contains(name)) return;
  field = static_cast<Enum>(std::ranges::find(names, given.at(name).get<std::string>()) - names.begin());
}

}  // namespace

v1::LoadOptions read_load_options(const json& given) {
  v1::LoadOptions options;
  read_option(given, "device", options.device, kDeviceNames);
  read_option(given, "precision", options.precision, kPrecisionNames);
  read_option(given, "cache_precision", options.cache_precision, kPrecisionNames);
  read_option(given, "context", options.context);
  read_option(given, "cache_tokens", options.cache_tokens);
  read_option(given, "max_sequences", options.max_sequences);
  read_option(given, "flags", options.flags);
  read_option(given, "adapters", options.adapters);
  read_option(given, "max_adapters", options.max_adapters);
  read_option(given, "max_adapter_rank", options.max_adapter_rank);
  return options;
}

v1::GenerateOptions read_generate_options(const json& given) {
  v1::GenerateOptions options;
  read_option(given, "max_tokens", options.max_tokens);
  read_option(given, "stop", options.stop);
  api::for_each_sampling_field(options, [&](const char* name, auto& field) { read_option(given, name, field); });
  read_option(given, "seed", options.seed);
  read_option(given, "beams", options.beams);
  read_option(given, "length_penalty", options.length_penalty);
  read_option(given, "prompt_logprobs", options.prompt_logprobs);
  read_option(given, "json_object", options.json_object);
  read_option(given, "json_schema", options.json_schema);
  read_option(given, "regex", options.regex);
  read_option(given, "choices", options.choices);
  read_option(given, "logit_bias", options.logit_bias);
  read_option(given, "min_tokens", options.min_tokens);
  read_option(given, "stop_token_ids", options.stop_token_ids);
  return options;
}

v1::TranslateOptions read_translate_options(const json& given) {
  v1::TranslateOptions options;
  read_option(given, "source", options.from);
  read_option(given, "target", options.to);
  read_option(given, "splitting", options.splitting, kSplittingNames);
  read_option(given, "tag_handling", options.tag_handling, kTagHandlingNames);
  read_option(given, "ignore_tags", options.ignore_tags);
  read_option(given, "splitting_tags", options.splitting_tags);
  read_option(given, "non_splitting_tags", options.non_splitting_tags);
  read_option(given, "outline_detection", options.outline_detection);
  read_option(given, "preserve_formatting", options.preserve_formatting);
  read_option(given, "formality", options.formality, kFormalityNames);
  read_option(given, "context", options.context);
  read_option(given, "glossary", options.glossary);
  read_option(given, "adapter", options.adapter);
  read_option(given, "alternatives", options.alternatives);
  read_option(given, "beams", options.beams);
  read_option(given, "length_penalty", options.length_penalty);
  return options;
}

v1::Prompt read_prompt(const json& given) {
  if (given.is_string()) return given.get<std::string>();
  if (given.is_array()) return given.get<std::vector<int32_t>>();
  v1::Chat chat{.variables = given.at("variables")};
  read_option(given, "tools", chat.tools);
  read_option(given, "tool_choice", chat.tool_choice, kToolChoiceNames);
  read_option(given, "allowed_tools", chat.allowed_tools);
  read_option(given, "parallel_tool_calls", chat.parallel_tool_calls);
  read_option(given, "continue_final_message", chat.continue_final_message);
  read_option(given, "stream_tool_calls", chat.stream_tool_calls);
  for (const json& message : given.at("messages")) {
    chat.messages.push_back({message.at("role"), message.at("content"), message.at("extras")});
  }
  return chat;
}

json as_json(const v1::ModelInfo& info) {
  json pairs = json::array();
  for (const auto& [from, to] : info.language_pairs) pairs.push_back(json::array({from, to}));
  return {{"device", info.device},     {"precision", kPrecisionNames.at(static_cast<size_t>(info.precision))},
          {"context", info.context},   {"vocabulary", info.vocabulary},
          {"can_chat", info.can_chat}, {"language_pairs", pairs}};
}

json as_json(std::span<const v1::ToolCall> calls) {
  json list = json::array();
  for (const auto& [id, name, arguments] : calls)
    list.push_back({{"id", id}, {"name", name}, {"arguments", arguments}});
  return list;
}

json as_json(const v1::Completion& completion) {
  return {{"text", completion.text},
          {"reasoning", completion.reasoning},
          {"tool_calls", as_json(completion.tool_calls)},
          {"prompt_ids", completion.prompt_ids},
          {"ids", completion.ids},
          {"logprobs", completion.logprobs},
          {"prompt_logprobs", completion.prompt_logprobs},
          {"finish_reason", kFinishNames.at(static_cast<size_t>(completion.finish_reason))}};
}

json as_json(const v1::Translation& translation) {
  json sentences = json::array();
  for (const auto& [source, text, confidence, from_memory, alternatives] : translation.sentences)
    sentences.push_back({{"source", source},
                         {"text", text},
                         {"confidence", confidence},
                         {"from_memory", from_memory},
                         {"alternatives", alternatives}});
  return {{"text", translation.text},      {"source", translation.from},     {"alternatives", translation.alternatives},
          {"sentences", sentences},        {"divided", translation.divided}, {"unended", translation.unended},
          {"omitted", translation.omitted}};
}

}  // namespace octavo::python
