// The body of /v1/responses. Nothing is stored, so each request brings its whole conversation.

#include "serve/json_text.h"
#include "serve/limits.h"
#include "serve/openai/format_fields.h"
#include "serve/openai/openai_request.h"

namespace octavo::serve {
namespace {

/// The reasoning, the text and the calls of one turn are items of their own, and one message to a template.
SentMessage& open_answer(std::vector<SentMessage>& messages, bool follows_text) {
  const bool goes_on = !messages.empty() && messages.back().role == "assistant" &&
                       (follows_text || messages.back().content.empty() || !messages.back().calls.empty());
  return goes_on ? messages.back() : messages.emplace_back(SentMessage{.role = "assistant"});
}

void read_message_item(Fields& item, std::vector<SentMessage>& messages) {
  const std::string role = read_role(item.require("role"), false);
  std::string content = read_content(item.require("content"), {"input_text", "output_text"});
  item.ignore({"phase"});
  if (role == "assistant") {
    open_answer(messages, false).content += content;
  } else if (role == "system" && messages.size() == 1 && messages.front().role == role) {
    messages.front().content += "\n\n" + content;  // many templates take only one
  } else {
    messages.push_back({role, std::move(content)});
  }
}

void read_item(const Field& field, std::vector<SentMessage>& messages) {
  Fields item(field);
  const std::optional<Field> type = item.take("type");
  if (!type || type->text() == "message") {
    read_message_item(item, messages);
  } else if (type->text() == "function_call") {
    open_answer(messages, true)
        .add_call(item.require("call_id").text(), item.require("name").text(), item.require("arguments").text());
    item.ignore({"parsed_arguments"});
  } else if (type->text() == "function_call_output") {
    messages.push_back({"tool", read_content(item.require("output"), {"input_text"})});
    messages.back().add_extra("tool_call_id", item.require("call_id").text());
    if (const auto name = item.take("name")) messages.back().add_extra("name", name->text());
  } else if (type->text() == "reasoning") {
    if (const auto text = item.take("content")) {
      open_answer(messages, false).add_extra("reasoning_content", read_content(*text, {"reasoning_text"}));
    }
    item.ignore({"summary", "encrypted_content"});
  } else {
    type->refuse("must be message, function_call, function_call_output or reasoning");
  }
  item.ignore({"id", "status"});
  item.refuse_rest();
}

std::vector<SentMessage> read_input(Fields& fields) {
  std::vector<SentMessage> messages;
  if (const auto instructions = fields.take("instructions")) messages.push_back({"system", instructions->text()});
  const Field input = fields.require("input");
  if (input.is_text()) {
    messages.push_back({"user", input.text()});
  } else {
    for (const Field& item : input.list(kMostMessages)) read_item(item, messages);
  }
  if (messages.empty()) input.refuse("is empty; give at least one message");
  return messages;
}

std::optional<Field> take_text_format(Fields& fields) {
  const std::optional<Field> field = fields.take("text");
  if (!field) return {};
  Fields text(*field);
  std::optional<Field> format = text.take("format");
  text.only_neutral("verbosity", {"medium"});
  text.refuse_rest();
  return format;
}

void refuse_response_features(Fields& fields) {
  for (const std::string_view key : {"previous_response_id", "conversation", "prompt"}) {
    if (const auto stored = fields.take(key))
      stored->refuse("needs stored state, and there is none; send all as input");
  }
  if (const auto field = fields.take("reasoning")) {
    Fields reasoning(*field);
    reasoning.only_neutral("effort");
    reasoning.ignore({"summary", "generate_summary"});  // the reasoning itself comes back
    reasoning.refuse_rest();
  }
  fields.only_neutral("include", {"[]", R"(["reasoning.encrypted_content"])"});
  fields.only_neutral("background", {"false"});
  fields.only_neutral("truncation", {"disabled"});
  fields.only_neutral("top_logprobs", {"0"});
  fields.only_neutral("context_management", {"[]"});
  fields.only_neutral("moderation");
  fields.ignore({"max_tool_calls"});  // of built-in tools
}

/// The inside of an object, with what a response repeats of its request. All of it has been checked.
std::string repeated_settings(Fields& fields) {
  const auto json_of = [](Fields& object, std::string_view key, const char* absent) {
    const std::optional<Field> field = object.take(key);
    return fmt::format(R"("{}":{})", key, field ? field->ascii_json() : absent);
  };
  std::string tools;
  if (const std::optional<Field> list = fields.take("tools")) {
    for (const Field& item : list->list(kMostTools)) {
      Fields tool(item);
      add_item(tools, fmt::format(R"({{"type":"function",{},{},{},{}}})", json_of(tool, "name", ""),
                                  json_of(tool, "description", "null"), json_of(tool, "parameters", "null"),
                                  json_of(tool, "strict", "false")));
    }
  }
  if (const auto metadata = fields.take("metadata")) metadata->texts_by_key();
  const std::optional<Field> format = take_text_format(fields);
  return fmt::format(R"({},{},{},{},{},"tools":[{}],"text":{{"format":{}}})", json_of(fields, "instructions", "null"),
                     json_of(fields, "max_output_tokens", "null"), json_of(fields, "metadata", "{}"),
                     json_of(fields, "parallel_tool_calls", "true"), json_of(fields, "tool_choice", R"("auto")"), tools,
                     format ? format->ascii_json() : R"({"type":"text"})");
}

}  // namespace

CompletionRequest read_response(std::string_view json) {
  const Body body(json);
  Fields fields = body.fields();
  CompletionRequest request{.options = read_output_options(fields)};
  request.options.is_chat = true;
  if (const auto most = fields.take("max_output_tokens")) request.options.max_tokens = most->integer(1, INT32_MAX);
  refuse_response_features(fields);
  const std::optional<Field> format = take_text_format(fields);
  request.options.format =
      read_format(fields, json, format, format ? json_member(json_member(json, "text"), "format") : "", ToolForm::flat);
  request.prompts.emplace_back(read_turn(fields, json, read_input(fields), ToolForm::flat));
  request.options.response_settings = repeated_settings(fields);
  fields.refuse_rest();
  return request;
}

}  // namespace octavo::serve
