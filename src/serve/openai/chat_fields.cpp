#include "serve/openai/chat_fields.h"

#include <algorithm>

#include "core/log.h"
#include "serve/json_text.h"
#include "serve/limits.h"

namespace octavo::serve {
namespace {

/// Reads the function of a tool, a call or a choice with `read`, and refuses what neither knows.
template <class Read>
void read_function(Fields& outer, ToolForm form, const Read& read) {
  if (const Field type = outer.require("type"); type.text() != "function") {
    type.refuse("must be function: no other kind of tool is implemented");
  }
  if (form == ToolForm::flat) {
    read(outer);
  } else {
    Fields inner(outer.require("function"));
    read(inner);
    inner.refuse_rest();
  }
  outer.refuse_rest();
}

/// In the form that templates take. The schema is taken as `written`, so that the model sees its keys in their
/// order.
std::string read_tool(const Field& field, std::string_view written, ToolForm form) {
  Fields tool(field);
  tool.ignore({"cache_control"});
  std::string inside;
  read_function(tool, form, [&](Fields& function) {
    inside = R"("name":)" + json_string(function.require("name").text());
    if (const auto text = function.take("description")) inside += R"(,"description":)" + json_string(text->text());
    if (const auto schema = function.take("parameters")) {
      schema->object_json();
      inside += R"(,"parameters":)";
      inside += json_member(form == ToolForm::flat ? written : json_member(written, "function"), "parameters");
    }
    if (function.flag("strict")) inside += R"(,"strict":true)";
    function.only_neutral("defer_loading", {"false"});
  });
  return fmt::format(R"({{"type":"function","function":{{{}}}}})", inside);
}

std::string read_tools(const Field& field, std::string_view body, ToolForm form) {
  const std::vector<Field> tools = field.list(kMostTools);
  const std::vector<std::string_view> written = json_slices(json_member(body, "tools"));
  std::string inside;
  for (size_t index = 0; index < tools.size(); ++index) {
    add_item(inside, read_tool(tools[index], written.at(index), form));
  }
  return '[' + inside + ']';
}

TurnOptions::Choice read_mode(const Field& field) {
  if (field.text() == "auto") return TurnOptions::Choice::automatic;
  if (field.text() == "none") return TurnOptions::Choice::none;
  if (field.text() != "required") field.refuse("must be none, auto, required or a function");
  return TurnOptions::Choice::required;
}

void read_tool_choice(const Field& field, ToolForm form, TurnOptions& turn) {
  if (field.is_text()) {
    turn.choice = read_mode(field);
    return;
  }
  const auto allow = [&](Fields& function) { turn.allowed.push_back(function.require("name").text()); };
  Fields choice(field);
  if (choice.require("type").text() != "allowed_tools") {
    read_function(choice, form, allow);
    turn.choice = TurnOptions::Choice::required;
    turn.parallel_calls = false;
    return;
  }
  Fields allowed = form == ToolForm::flat ? choice : Fields(choice.require("allowed_tools"));
  turn.choice = read_mode(allowed.require("mode"));
  const Field tools = allowed.require("tools");
  for (const Field& item : tools.list(kMostTools)) {
    Fields tool(item);
    read_function(tool, form, allow);
  }
  if (turn.allowed.empty()) tools.refuse("is empty; name a tool, or make tool_choice none");
  allowed.refuse_rest();
  if (form == ToolForm::nested) choice.refuse_rest();
}

void read_earlier_call(const Field& field, SentMessage& message) {
  Fields call(field);
  call.ignore({"index"});  // the official client's helpers leave this and the parsed forms in what they send back
  read_function(call, ToolForm::nested, [&](Fields& function) {
    message.add_call(call.require("id").text(), function.require("name").text(), function.require("arguments").text());
    function.ignore({"parsed_arguments"});
  });
}

SentMessage read_message(const Field& field) {
  Fields fields(field);
  SentMessage message{.role = read_role(fields.require("role"), true)};
  const bool is_answer = message.role == "assistant";
  const std::optional<Field> content = is_answer ? fields.take("content") : fields.require("content");
  if (content) message.content = read_content(*content, {"text"});
  if (const auto name = fields.take("name")) message.add_extra("name", name->text());
  for (const std::string_view key : {"reasoning", "reasoning_content"}) {
    if (const auto reasoning = fields.take(key)) message.add_extra("reasoning_content", reasoning->text());
  }
  if (message.role == "tool") message.add_extra("tool_call_id", fields.require("tool_call_id").text());
  if (const std::optional<Field> calls = fields.take("tool_calls")) {
    for (const Field& call : calls->list(kMostTools)) read_earlier_call(call, message);
    if (!is_answer && !message.calls.empty()) calls->refuse("belongs in the assistant's message");
  }
  for (const std::string_view key : {"function_call", "audio", "refusal"}) fields.only_neutral(key);
  fields.ignore({"annotations", "parsed"});
  fields.refuse_rest();
  return message;
}

TurnOptions::Ending read_ending(Fields& fields) {
  const std::optional<Field> new_turn = fields.take("add_generation_prompt");
  if (!fields.flag("continue_final_message")) {
    return !new_turn || new_turn->flag() ? TurnOptions::Ending::new_turn : TurnOptions::Ending::none;
  }
  if (new_turn && new_turn->flag()) new_turn->refuse("and continue_final_message are both true; choose one");
  return TurnOptions::Ending::open_message;
}

}  // namespace

void SentMessage::add_extra(std::string_view key, std::string_view text) {
  add_item(extras, json_string(key) + ':' + json_string(text));
}

void SentMessage::add_call(std::string_view id, std::string_view name, std::string_view arguments) {
  add_item(calls, '{' + call_fields(id, name, arguments) + '}');
}

std::string call_fields(std::string_view id, std::string_view name, std::string_view arguments) {
  return fmt::format(R"("id":{},"type":"function","function":{{"name":{},"arguments":{}}})", json_string(id),
                     json_string(name), json_string(arguments));
}

std::string read_role(const Field& field, bool may_be_tool) {
  const std::string& role = field.text();
  if (role == "developer") return "system";
  if (role != "system" && role != "user" && role != "assistant" && !(may_be_tool && role == "tool")) {
    field.refuse(may_be_tool ? "must be system, developer, user, assistant or tool"
                             : "must be system, developer, user or assistant");
  }
  return role;
}

/// Parts are joined as they are in training data.
std::string read_content(const Field& field, std::initializer_list<std::string_view> types) {
  if (field.is_text()) return field.text();
  if (!field.is_list()) field.refuse("must be a string or a list of parts");
  std::string content;
  for (const Field& item : field.items(kMostMessages)) {
    Fields part(item);
    if (const Field type = part.require("type"); std::ranges::count(types, type.text()) == 0) {
      type.refuse(fmt::format("must be {}: the model reads no other", *types.begin()));
    }
    content += part.require("text").text();
    part.ignore({"cache_control", "prompt_cache_breakpoint", "annotations", "logprobs", "parsed"});
    part.refuse_rest();
  }
  return content;
}

ChatPrompt read_turn(Fields& fields, std::string_view body, std::vector<SentMessage> messages, ToolForm form) {
  ChatPrompt prompt;
  for (auto& [role, content, extras, calls] : messages) {
    prompt.has_calls |= role == "tool" || !calls.empty();
    if (!calls.empty()) add_item(extras, R"("tool_calls":[)" + calls + ']');
    prompt.chat.messages.push_back({std::move(role), std::move(content), extras.empty() ? "" : '{' + extras + '}'});
  }
  if (const auto variables = fields.take("chat_template_kwargs")) {
    prompt.chat.variables = variables->object_json();
    if (prompt.chat.variables.size() > kMostVariableBytes) {
      variables->refuse("is over " + format_bytes(kMostVariableBytes));
    }
  }
  if (const auto tools = fields.take("tools")) prompt.turn.tools = read_tools(*tools, body, form);
  if (const auto parallel = fields.take("parallel_tool_calls")) prompt.turn.parallel_calls = parallel->flag();
  if (const auto choice = fields.take("tool_choice")) read_tool_choice(*choice, form, prompt.turn);
  prompt.turn.ending = read_ending(fields);
  return prompt;
}

ChatPrompt read_chat(Fields& fields, std::string_view body) {
  const Field list = fields.require("messages");
  std::vector<SentMessage> messages;
  for (const Field& item : list.list(kMostMessages)) messages.push_back(read_message(item));
  if (messages.empty()) list.refuse("is empty; give at least one");
  return read_turn(fields, body, std::move(messages), ToolForm::nested);
}

}  // namespace octavo::serve
