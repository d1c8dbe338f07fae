#include "text/chat/values.h"

#include <algorithm>

#include "core/error.h"
#include "text/characters.h"
#include "text/jinja/budget.h"
#include "text/jinja/json.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using jinja::Entries;
using jinja::Items;
using jinja::Kind;
using jinja::Value;
using Part = ChatPart::Kind;

constexpr size_t kLongestTag = 32;

void put_all(Entries& entries, std::string_view json) {
  if (json.empty()) return;
  const Value object = jinja::from_json(json);
  for (const auto& [key, value] : object.entries()) put(entries, key, value);
}

/// With each string, keys too, as an insertion. `size` grows by their wording.
Value inserted(const Value& value, size_t source, size_t* size = nullptr) {
  if (value.is_text()) {
    if (size != nullptr) *size += wording_size(value.text());
    return TracedText(value.text(), source);
  }
  if (value.is(Kind::list)) {
    Items items = value.items();
    for (Value& item : items) item = inserted(item, source, size);
    return items;
  }
  if (!value.is(Kind::dict)) return value;
  Entries entries = value.entries();
  for (auto& [key, item] : entries) {
    key = inserted(key, source, size);
    item = inserted(item, source, size);
  }
  return entries;
}

Value in_form(const Value& arguments, ArgumentsForm form) {
  if (form == ArgumentsForm::string && arguments.is(Kind::dict)) return jinja::to_json(arguments, {});
  if (form != ArgumentsForm::object || !arguments.is_text()) return arguments;
  if (trim(arguments.text()).empty()) return Entries();
  try {
    return jinja::from_json(arguments.text()).entries();
  } catch (const InputError&) {
    reject("the arguments of a tool call are no JSON object, as the chat template needs them to be: {}",
           jinja::abridge(arguments.text()));
  }
}

bool is_reasoning(const Entries::value_type& field) {
  return std::ranges::count(kReasoningFields, field.first.text()) > 0 && field.second.is_text() &&
         !trim(field.second.text()).empty();
}

void reshape(Entries& fields, AnswerForm form) {
  const auto reasoning = std::ranges::find_if(fields, is_reasoning);
  TracedText content;
  if (reasoning != fields.end() && !form.reasoning_field.empty()) {
    const Value text = reasoning->second;
    std::erase_if(fields, is_reasoning);
    if (form.reasoning_field != "content") return put(fields, form.reasoning_field, text);
    content.append("<think>\n").append(text.traced().part(trim(text.text()))).append("\n</think>\n\n");
  }
  if (const Value* own = find(fields, "content"); own->is_text()) content.append(own->traced());
  put(fields, "content", content.rewritten([&](std::string_view& rest, std::string& out) {
    out += form.hides_tags && rest.front() == '<' ? kHiddenBracket : rest.front();
    rest.remove_prefix(1);
  }));
}

}  // namespace

size_t wording_size(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  size_t size = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at + 1, text[at] == '<' ? kLongestTag : 0);
    if (const size_t end = rest.find_first_of("<> \n"); end < rest.size() && rest[end] == '>') {
      at += end + 1;
    } else if (kBlank.find(text[at]) == std::string_view::npos) {
      ++size;
    }
  }
  return size;
}

ChatValues::ChatValues(Entries defaults, std::string_view given) : variables(std::move(defaults)) {
  const jinja::Budget budget({});
  try {
    Entries own;
    put_all(own, given);
    for (const auto& [key, value] : own) {
      const std::string& name = key.text();
      if (name == "messages" || name == "add_generation_prompt") reject("{} cannot be set", name);
      const Part kind = name == "tools" ? Part::tool : name == "documents" ? Part::document : Part::other;
      put(variables, key, traced_items(value, kind, ChatPart::kNoMessage));
    }
  } catch (const InputError& error) {
    reject("the chat's tools and other variables: {}; correct them", error.what());
  }
}

size_t ChatValues::add_part(Part kind, size_t message) {
  parts.push_back({kind, message});
  return parts.size() - 1;
}

Value ChatValues::traced(const Value& value, Part kind, size_t message) {
  const size_t source = add_part(kind, message);
  return inserted(value, source, &parts[source].size);
}

Value ChatValues::traced_items(const Value& list, Part kind, size_t message) {
  if (!list.is(Kind::list)) return traced(list, kind, message);
  Items items = list.items();
  for (Value& item : items) item = traced(item, kind, message);
  return items;
}

Value ChatValues::traced_call(const Value& call, size_t message, size_t other, ArgumentsForm arguments) {
  if (call.is(Kind::list)) {
    Items calls = call.items();
    for (Value& one : calls) one = traced_call(one, message, other, arguments);
    return calls;
  }
  if (!call.is(Kind::dict)) return traced(call, Part::call, message);
  Entries fields = call.entries();
  for (auto& [key, value] : fields) {
    const std::string name = key.text();
    if (name == "function") {
      value = traced_call(value, message, other, arguments);
    } else if (name == "name" || name == "arguments") {
      value = traced(name == "name" ? value : in_form(value, arguments), Part::call, message);
    } else {
      value = inserted(value, other);
    }
    key = inserted(key, other);
  }
  return fields;
}

Entries ChatValues::traced_message(const Entries& fields, size_t message, ArgumentsForm arguments) {
  const size_t other = add_part(Part::other, message);
  const size_t reasoning = add_part(Part::reasoning, message);  // one part, since servers save it under two names
  Entries result = fields;
  for (auto& field : result) {
    auto& [key, value] = field;
    const std::string name = key.text();
    if (name == "role" || name == "content") {
      // Templates such as Phi's build a special token from the role.
      if (name == "content") value = traced(value, Part::content, message);
      if (name == "role" && !(value.is_text() && is_usual_role(value.text()))) value = inserted(value, other);
      continue;
    }
    if (is_reasoning(field)) {
      parts[reasoning].size = std::max(parts[reasoning].size, wording_size(value.text()));
      value = inserted(value, reasoning);
    } else if (name == "tool_calls" || name == "function_call") {
      value = traced_call(value, message, other, arguments);
    } else if (name == "tools" || name == "tool_responses") {
      value = traced_items(value, name == "tools" ? Part::tool : Part::result, message);
    } else {
      value = inserted(value, other);
    }
    key = inserted(key, other);
  }
  return result;
}

void ChatValues::set_messages(std::span<const Message> messages, ArgumentsForm arguments, AnswerForm last) {
  const jinja::Budget budget({});
  const Value role = "role";
  const Value content = "content";
  Items values;
  try {
    for (const Message& message : messages) {
      if (find_invalid_utf8(message.role) || find_invalid_utf8(message.content)) reject("it is not valid UTF-8");
      Entries fields = {{role, message.role}, {content, message.content}};
      put_all(fields, message.extras);
      fields = traced_message(fields, values.size(), arguments);
      if (&message == &messages.back() && (last.hides_tags || !last.reasoning_field.empty())) reshape(fields, last);
      values.emplace_back(std::move(fields));
    }
  } catch (const InputError& error) {
    reject("message {} of the chat: {}; correct that message", values.size() + 1, error.what());
  }
  put(variables, "messages", values);
}

bool is_usual_role(std::string_view role) {
  constexpr std::string_view kRoles[] = {"user", "assistant", "system",  "developer",
                                         "tool", "function",  "ipython", "observation"};
  return std::ranges::count(kRoles, role) > 0;
}

std::optional<bool> weight_of(const Message& message) {
  const jinja::Budget budget({});
  Entries fields;
  put_all(fields, message.extras);
  const Value* weight = find(fields, "weight");
  if (weight == nullptr || !weight->is_set()) return std::nullopt;
  if (!equal(*weight, int64_t{0}) && !equal(*weight, int64_t{1})) {
    reject("a message's 'weight' is neither 0 nor 1; make it 0 to leave the message untrained, or else 1");
  }
  return weight->is_true();
}

}  // namespace octavo
