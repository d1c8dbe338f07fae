#pragma once

#include "infer/prompter.h"

namespace octavo {

/// A chat that goes on for longer than the model's context, by forgetting its earliest turns.
class Conversation {
 public:
  /// Keeps a reference to `prompter`.
  Conversation(const Prompter& prompter, const std::optional<std::string>& system);

  /// For the answer to a new message, with a prompt of at most `room` tokens if dropping turns can make it so.
  Request ask(const std::string& message, int64_t room);
  /// Enters a whole turn.
  void add(std::string message, std::string answer);
  void clear() { chat_.messages.resize(opening_); }

 private:
  const Prompter& prompter_;
  Chat chat_;
  int64_t opening_ = 0;  ///< messages that are never dropped
};

}  // namespace octavo
