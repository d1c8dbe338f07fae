#pragma once

// A chat as its template sees it. Each of its strings is an insertion, whose source is a ChatPart.

#include <span>
#include <string_view>
#include <vector>

#include "text/chat/chat.h"
#include "text/jinja/value.h"

namespace octavo {

struct ChatPart {
  enum class Kind : uint8_t {
    other,  ///< such as a message's `name`, which a template is free to leave out
    content,
    reasoning,
    call,    ///< the name or the arguments of one tool call
    result,  ///< of a call, in a field of the assistant's own message
    tool,
    document,
  };
  static constexpr size_t kNoMessage = SIZE_MAX;

  Kind kind = Kind::other;
  size_t message = kNoMessage;
  size_t size = 0;  ///< by wording_size(); zero where there is nothing to write
};

/// The bytes of a text, less white space and tags such as `</think>`, which a template may write anew.
size_t wording_size(std::string_view text);

/// What a template makes proper JSON of.
enum class ArgumentsForm : uint8_t { either, object, string };

/// The fields in which data sets and templates keep an answer's reasoning.
constexpr std::string_view kReasoningFields[] = {"reasoning_content", "reasoning", "thinking", "thought"};

/// Stands for `<` in an answer whose tags the template is not to see.
constexpr char kHiddenBracket = '\x01';

/// Another way to hand an answer to a template that would drop its reasoning.
struct AnswerForm {
  std::string_view reasoning_field;  ///< where the reasoning moves to. In `content` it goes between <think> tags
  bool hides_tags = false;
};

class ChatValues {
 public:
  /// `given` is a JSON object, or empty.
  ChatValues(jinja::Entries defaults, std::string_view given);

  /// `last` applies to the last message.
  void set_messages(std::span<const Message> messages, ArgumentsForm arguments, AnswerForm last);

  jinja::Entries variables;
  std::vector<ChatPart> parts;  ///< those of the variables, and then those of each message in turn

 private:
  using Value = jinja::Value;

  size_t add_part(ChatPart::Kind kind, size_t message);
  /// As a part of its own.
  Value traced(const Value& value, ChatPart::Kind kind, size_t message);
  Value traced_items(const Value& list, ChatPart::Kind kind, size_t message);
  Value traced_call(const Value& call, size_t message, size_t other, ArgumentsForm arguments);
  jinja::Entries traced_message(const jinja::Entries& fields, size_t message, ArgumentsForm arguments);
};

/// Whether it is one of the roles that chat templates share.
bool is_usual_role(std::string_view role);

/// Its `weight`, if it has one. Zero leaves a message untrained.
std::optional<bool> weight_of(const Message& message);

}  // namespace octavo
