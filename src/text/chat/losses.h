#pragma once

// What a template left out of a chat.

#include "text/chat/renderer.h"

namespace octavo {

class ChatLosses {
 public:
  /// It refers to the rendering's parts. `answers` has the trained place of each message, or is empty for a prompt.
  ChatLosses(const ChatRenderer& renderer, std::span<const Message> messages, const ChatRendering& rendering,
             std::span<const jinja::Passage> answers = {});

  /// A part of the variables or of the messages up to this one that the text before `end` lacks. A template may drop
  /// what the assistant said earlier, but not its calls, since it does the same when the model answers.
  const ChatPart* missing_context(size_t message, size_t end) const;

  /// A part of this answer that is not written in full, within its place.
  const ChatPart* missing_from_answer(size_t message) const { return answers_[message]; }

 private:
  struct Place {
    size_t offset = 0;
    const ChatPart* part = nullptr;
  };

  std::vector<Place> latest_;  ///< for each message, the part of its context that is written last, or never
  std::vector<const ChatPart*> answers_;
};

/// Names the part and the remedy.
[[noreturn]] void reject_loss(const ChatPart& part, std::span<const Message> messages);

/// Refuses a role that is not one of the usual ones, unless the template names it or the message has a weight of 0.
void check_roles(const ChatRenderer& renderer, std::span<const Message> messages);

}  // namespace octavo
