#pragma once

// Messages and tools, as the routes that take a chat have them.

#include "serve/fields.h"
#include "text/chat/assistant.h"

namespace octavo::serve {

struct ChatPrompt {
  Chat chat;
  TurnOptions turn;
  bool has_calls = false;  ///< or their results, among the messages
};

/// A message while it is being read.
struct SentMessage {
  std::string role;
  std::string content;
  std::string extras;  ///< the inside of an object
  std::string calls;   ///< the inside of a list

  void add_extra(std::string_view key, std::string_view text);
  void add_call(std::string_view id, std::string_view name, std::string_view arguments);
};

/// The inside of a call's object in a chat.
std::string call_fields(std::string_view id, std::string_view name, std::string_view arguments);

/// A chat has a function's fields under `function`, and a response has them beside its `type`.
enum class ToolForm : uint8_t { nested, flat };

/// `developer` becomes `system`.
std::string read_role(const Field& field, bool may_be_tool);
/// A string, or a list of parts of these types.
std::string read_content(const Field& field, std::initializer_list<std::string_view> types);

/// Adds the tools, the choice among them and the template's variables to the messages. `body` is the request's JSON.
ChatPrompt read_turn(Fields& fields, std::string_view body, std::vector<SentMessage> messages, ToolForm form);

/// With `messages`.
ChatPrompt read_chat(Fields& fields, std::string_view body);

}  // namespace octavo::serve
