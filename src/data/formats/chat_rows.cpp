#include "data/formats/chat_rows.h"

#include <algorithm>
#include <utility>

#include "data/formats/json_value.h"
#include "data/formats/names.h"

namespace octavo {
namespace {

using Kind = Value::Kind;

constexpr std::string_view kAssistant = "assistant";

std::string read_role(Value& field) {
  const std::string role = fold_name(field.take_text());
  return role == "human" ? "user" : role == "gpt" || role == "model" ? std::string(kAssistant) : role;
}

/// Parts that hold reasoning go to `reasoning`, where that is given.
std::string read_content(Value& content, std::string* reasoning = nullptr) {
  if (content.kind != Kind::list) return content.take_text();
  std::string joined;
  for (Value& part : content.items) {
    const Value* type = find_field(part, "type");
    const bool reasons = reasoning != nullptr && type != nullptr && is_one_of(type->text, " thinking reasoning ");
    Value* text = part.is_text() ? &part : find_field(part, "text");
    if (text == nullptr && reasons) text = find_field(part, type->text);
    if (text == nullptr) reject_row("a part of a message has no 'text', and Octavo trains on text alone; remove it");
    (reasons ? *reasoning : joined) += text->take_text();
  }
  return joined;
}

/// Tables and Parquet files keep a list of objects as JSON, whole or item by item.
void unpack_objects(Value& list) {
  unpack_json(list, '[');
  for (Value& item : list.items) {
    if (list.kind == Kind::list) unpack_json(item, '{');
  }
}

/// A template would write an absent name as nothing, or as `None`.
void read_calls(Value& calls, size_t number) {
  unpack_objects(calls);
  for (Value& call : calls.items) {
    Value* function = find_field(call, "function");
    Value& fields = function != nullptr ? *function : call;
    const Value* name = find_field(fields, "name");
    if (find_field(fields, "arguments") != nullptr && (name == nullptr || name->is_blank())) {
      reject_row("a tool call of message {} has no 'name'; add it", number);
    }
  }
}

Message read_message(Value& object, size_t number) {
  if (object.kind != Kind::object) {
    reject_row("message {} is {}; make it an object with a 'role' and a 'content'", number, object.describe());
  }
  const bool share_gpt = find_field(object, "role") == nullptr;
  Value* role = nullptr;
  Value* content = nullptr;
  Value extras{Kind::object};
  for (Value& field : object.items) {
    if (field.kind == Kind::null) continue;
    const std::string name = fold_name(field.name);
    const bool is_role = name == (share_gpt ? "from" : "role");
    if (is_role || name == "content" || (share_gpt && name == "value")) {
      if (std::exchange(is_role ? role : content, &field) != nullptr) {
        reject_row("message {} has a second {}; remove it", number, quote(field.name));
      }
    } else {
      if (field.name == "tool_calls") read_calls(field, number);
      extras.items.push_back(std::move(field));
    }
  }
  if (role == nullptr || role->is_blank()) reject_row("message {} has no 'role'; add one, such as \"user\"", number);
  if (content == nullptr && find_field(extras, "tool_calls") == nullptr &&
      find_field(extras, "function_call") == nullptr) {
    reject_row("message {} has no 'content'; add it", number);
  }
  Message message{read_role(*role)};
  std::string reasoning;
  if (content != nullptr) message.content = read_content(*content, message.role == kAssistant ? &reasoning : nullptr);
  if (!reasoning.empty()) extras.items.push_back({Kind::text, "reasoning_content", std::move(reasoning)});
  if (!extras.items.empty()) message.extras = to_json(extras);
  return message;
}

void add_messages(Value& list, Chat& chat) {
  if (list.kind != Kind::list) {
    reject_row("the field {} is {}; make it a list of messages", quote(list.name), list.describe());
  }
  for (Value& item : list.items) chat.messages.push_back(read_message(item, chat.messages.size() + 1));
}

/// The template's variables: a row's `chat_template_kwargs` and its `tools`.
std::string read_variables(const RowFields& fields) {
  Value variables{Kind::object};
  if (Value* given = fields[Field::chat_template_kwargs]; given != nullptr && !given->is_blank()) {
    unpack_json(*given, '{');
    if (given->kind != Kind::object) {
      reject_row("the field 'chat_template_kwargs' is {}; make it an object", given->describe());
    }
    // Parquet gives each row the keys of all, as nulls.
    std::ranges::copy_if(given->items, std::back_inserter(variables.items),
                         [](const Value& one) { return one.kind != Kind::null; });
  }
  if (Value* tools = fields[Field::tools]; tools != nullptr && !tools->is_blank()) {
    unpack_objects(*tools);
    if (tools->kind != Kind::list) reject_row("the field 'tools' is {}; make it a list", tools->describe());
    const Value* twin = find_field(variables, "tools");
    if (twin != nullptr && !tools->items.empty() && to_json(*twin) != to_json(*tools)) {
      reject_row("the row has other 'tools' than its 'chat_template_kwargs'; remove one of the two");
    }
    if (twin == nullptr && !tools->items.empty()) variables.items.push_back({Kind::list, "tools", "", tools->items});
  }
  return variables.items.empty() ? "" : to_json(variables);
}

/// Even a blank one of these makes a chat of a plain prompt, so that all rows of a table take one form.
bool has_chat_fields(const RowFields& fields) {
  return fields[Field::system] != nullptr || fields[Field::tools] != nullptr ||
         fields[Field::chat_template_kwargs] != nullptr;
}

ChatRow with_chat_fields(ChatRow row, const RowFields& fields) {
  row.chat.variables = read_variables(fields);
  Value* system = fields[Field::system];
  if (system == nullptr || system->is_blank()) return row;
  Message message{"system", read_content(*system)};
  if (const Message& first = row.chat.messages.front(); first.role == message.role) {
    if (trim(first.content) == trim(message.content)) return row;
    reject_row("the field {} differs from the chat's own system message; remove one of the two", quote(system->name));
  }
  row.chat.messages.insert(row.chat.messages.begin(), std::move(message));
  if (row.prompt_messages > 0) ++row.prompt_messages;
  return row;
}

ChatRow finish(ChatRow row, const RowFields& fields) {
  const auto answers = std::span(row.chat.messages).subspan(row.prompt_messages);
  if (std::ranges::find(answers, kAssistant, &Message::role) == answers.end()) {
    const std::string last =
        answers.empty() ? "" : fmt::format(", and ends with the role {}", quote(answers.back().role));
    reject_row("the chat has no answer to learn{}; add a message whose role is \"assistant\"", last);
  }
  return with_chat_fields(std::move(row), fields);
}

bool holds_binary(const Value& value) {
  return value.kind == Kind::binary || std::ranges::any_of(value.items, holds_binary);
}

/// A prompt may start with a bracket, so a cell has to show more than that. Python's quotes lead to an error.
bool holds_messages(const Value& field) {
  if (field.kind != Kind::cell || !field.text.starts_with('[')) return false;
  const size_t key = field.text.find_first_not_of("[{\"' \n");
  if (key == std::string::npos || field.text.find('{') > key) return false;
  return is_one_of(field.text.substr(key, field.text.find_first_of("\"'", key) - key), " role content ");
}

}  // namespace

Value* find_field(Value& object, std::string_view name) {
  const auto found = std::ranges::find(object.items, name, [](const Value& field) { return fold_name(field.name); });
  return found == object.items.end() ? nullptr : &*found;
}

std::vector<std::string> find_references(const RowFields& fields, Value& record) {
  Value* field = fields[Field::completion];
  for (const char* name : {"reference", "references", "answer", "solution", "target"}) {
    if (field == nullptr || field->is_blank()) field = find_field(record, name);
  }
  std::vector<std::string> references;
  if (field == nullptr) return references;
  const bool is_packed = field->text.starts_with("[\"") || field->text.starts_with("['");  // as in a table's cell
  if (is_packed && fold_name(field->name) == "references") unpack_json(*field, '[');
  for (Value& item : field->kind == Kind::list ? std::span(field->items) : std::span(field, 1)) {
    const Value* text = item.kind == Kind::object ? find_field(item, "content") : &item;
    if (text != nullptr && (text->is_text() || text->kind == Kind::literal) && !text->is_blank())
      references.push_back(text->text);
  }
  return references;
}

std::string pass_on(const Value& record, std::span<Value* const> left_out) {
  Value passed{Kind::object};
  std::ranges::remove_copy_if(record.items, std::back_inserter(passed.items), [&](const Value& field) {
    return holds_binary(field) || std::ranges::find(left_out, &field) != left_out.end();
  });
  return to_json(passed);
}

void unpack_json(Value& field, char bracket) {
  if (field.is_text() && trim(field.text).starts_with(bracket)) field = parse_field(field.name, field.text);
}

ChatRow read_messages(const RowFields& fields) {
  ChatRow row;
  unpack_json(*fields[Field::messages], '[');
  add_messages(*fields[Field::messages], row.chat);
  return finish(std::move(row), fields);
}

AnsweredRow read_completion(const RowFields& fields) {
  Value& prompt = *fields[Field::prompt];
  Value& completion = *fields[Field::completion];
  if (completion.is_blank()) reject_row("the field {} is empty; write the answer there", quote(completion.name));
  for (Value* side : {&prompt, &completion}) {
    if (holds_messages(*side)) unpack_json(*side, '[');
  }
  if (prompt.kind != Kind::list && completion.kind != Kind::list && !has_chat_fields(fields)) {
    return CompletionRow{prompt.take_text(), completion.take_text()};
  }
  ChatRow row;
  const auto add = [&](Value& side, std::string_view role) {
    if (side.kind == Kind::list) return add_messages(side, row.chat);
    row.chat.messages.push_back({std::string(role), side.take_text()});
  };
  add(prompt, "user");
  row.prompt_messages = row.chat.messages.size();
  add(completion, kAssistant);
  // Preference sets often repeat the prompt at the start of the answer.
  std::vector<Message>& messages = row.chat.messages;
  const auto answer = messages.begin() + static_cast<ptrdiff_t>(row.prompt_messages);
  const auto same = [](const Message& one, const Message& other) {
    return one.role == other.role && one.content == other.content;
  };
  if (messages.size() > 2 * row.prompt_messages && std::equal(messages.begin(), answer, answer, same)) {
    messages.erase(messages.begin(), answer);
  }
  return finish(std::move(row), fields);
}

PreferenceRow read_preference(const RowFields& fields) {
  const auto read = [&](Field side) -> AnsweredRow {
    // Reading moves the texts out, and both sides need them.
    std::array<Value, kFieldCount> copies;
    RowFields own;
    for (size_t index = 0; index < kFieldCount; ++index) {
      if (fields.named[index] != nullptr) own.named[index] = &(copies[index] = *fields.named[index]);
    }
    Value* answer = own.named[static_cast<size_t>(Field::completion)] = own[side];
    if (own[Field::prompt] != nullptr) return read_completion(own);
    if (answer->kind != Kind::list && !holds_messages(*answer)) {
      reject_row("the preference has no prompt; add one, or name its field with --columns prompt=FIELD");
    }
    own.named[static_cast<size_t>(Field::messages)] = answer;
    ChatRow row = read_messages(own);
    row.prompt_messages = row.chat.messages.size() - 1;
    return row;
  };
  return {read(Field::chosen), read(Field::rejected)};
}

PromptRow read_prompt(const RowFields& fields, Value& record) {
  PromptRow row{.references = find_references(fields, record), .fields = pass_on(record)};
  const bool has_prompt = fields[Field::prompt] != nullptr && !fields[Field::prompt]->is_blank();
  Value& prompt = *fields[has_prompt ? Field::prompt : Field::messages];
  if (!has_prompt || holds_messages(prompt)) unpack_json(prompt, '[');
  const bool is_text = has_prompt && prompt.kind != Kind::list;
  if (is_text && !has_chat_fields(fields)) {
    row.prompt = prompt.take_text();
    return row;
  }
  ChatRow asked;
  std::vector<Message>& messages = asked.chat.messages;
  is_text ? messages.push_back({"user", prompt.take_text()}) : add_messages(prompt, asked.chat);
  if (!messages.empty() && messages.back().role == kAssistant) {
    if (row.references.empty()) row.references = {messages.back().content};
    messages.pop_back();
  }
  if (messages.empty()) reject_row("the chat has nothing to answer; add a message whose role is \"user\"");
  row.prompt = with_chat_fields(std::move(asked), fields).chat;
  return row;
}

}  // namespace octavo
