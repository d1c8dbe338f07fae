#include "text/chat/losses.h"

#include "core/error.h"
#include "text/characters.h"
#include "text/jinja/strings.h"

namespace octavo {
namespace {

using Part = ChatPart::Kind;

constexpr size_t kNever = SIZE_MAX;
constexpr size_t kLongestSwitch = 64;

bool is_said_by_assistant(const ChatPart& part, std::span<const Message> messages) {
  return part.kind == Part::reasoning || (part.kind == Part::content && messages[part.message].role == "assistant");
}

/// Such as a system message `/no_think`, which the template reads and does not write.
bool is_switch(const ChatPart& part, std::span<const Message> messages, const ChatRenderer& renderer) {
  return part.kind == Part::content && part.size <= kLongestSwitch && messages[part.message].role == "system" &&
         renderer.quotes(trim(messages[part.message].content));
}

}  // namespace

ChatLosses::ChatLosses(const ChatRenderer& renderer, std::span<const Message> messages, const ChatRendering& rendering,
                       std::span<const jinja::Passage> answers)
    : latest_(messages.size()), answers_(messages.size()) {
  std::vector<size_t> first(rendering.parts.size(), kNever);
  std::vector<size_t> written(rendering.parts.size());
  for (const Insertion& one : rendering.text.insertions()) {
    first[one.source] = std::min(first[one.source], one.begin);
    const size_t message = rendering.parts[one.source].message;
    if (message >= answers.size() || one.end <= answers[message].begin || one.begin >= answers[message].end) continue;
    written[one.source] += wording_size(rendering.text_of({one.begin, one.end}));
  }
  Place latest;
  for (size_t source = 0; source < rendering.parts.size(); ++source) {
    const ChatPart& part = rendering.parts[source];
    if (is_said_by_assistant(part, messages)) {
      if (written[source] < part.size && answers_[part.message] == nullptr) answers_[part.message] = &part;
    } else if (part.kind != Part::other && part.size > 0 && (latest.part == nullptr || first[source] > latest.offset) &&
               !(first[source] == kNever && is_switch(part, messages, renderer))) {
      latest = {first[source], &part};
    }
    if (part.message != ChatPart::kNoMessage) latest_[part.message] = latest;
  }
}

const ChatPart* ChatLosses::missing_context(size_t message, size_t end) const {
  return latest_[message].offset >= end ? latest_[message].part : nullptr;
}

void reject_loss(const ChatPart& part, std::span<const Message> messages) {
  const size_t number = part.message + 1;
  const auto refuse = [](std::string_view what, std::string_view remedy) {
    return InputError(fmt::format("the chat template leaves out {}; give one that does not with --chat-template, or {}",
                                  what, remedy));
  };
  switch (part.kind) {
    case Part::tool: throw refuse("the row's tools, or some of them", "describe them in a system message instead");
    case Part::document: throw refuse("the row's documents, or some of them", "put them in a message instead");
    case Part::call: throw refuse(fmt::format("tool calls of message {}", number), "write them in its content instead");
    case Part::result: throw refuse(fmt::format("the tool results of message {}", number), "give each a message");
    case Part::reasoning:
      throw refuse(fmt::format("the reasoning of message {}", number), "move it to the content, or remove it");
    default: break;
  }
  const std::string& role = messages[part.message].role;
  if (role == "assistant") throw refuse(fmt::format("some or all of the content of message {}", number), "remove that");
  throw refuse(fmt::format("message {}, whose role is '{}'", number, jinja::abridge(role)),
               "give its text a role that the template knows");
}

void check_roles(const ChatRenderer& renderer, std::span<const Message> messages) {
  for (size_t index = 0; index < messages.size(); ++index) {
    const std::string& role = messages[index].role;
    if (is_usual_role(role) || weight_of(messages[index]) == false) continue;
    // Templates quote these too, but they are the model's own words, which would go untrained.
    const bool is_answer =
        is_one_of(role, " model bot chatbot ai function_call tool_call tool_calls reasoning thinking ");
    if (!is_answer && renderer.quotes(role)) continue;
    reject(
        "message {} has the unknown role '{}'; make it \"assistant\" if the model is to learn it, or else \"user\", "
        "\"system\" or \"tool\", or give it \"weight\": 0 to keep that role",
        index + 1, jinja::abridge(role));
  }
}

}  // namespace octavo
