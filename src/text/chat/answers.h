#pragma once

// Finding the tokens of a rendered chat that the assistant is to write.

#include <optional>

#include "text/chat/renderer.h"

namespace octavo {

/// Where the template wrote each of the assistant's messages, with whatever it put around them: in its `generation`
/// blocks, or else in the rounds of its loop over the messages. `answers` is their number.
std::vector<jinja::Passage> find_assistant_turns(const jinja::Rendering& rendering, size_t answers,
                                                 std::string_view template_name);

/// What stands at the start of the assistant's turn without being part of the answer.
struct TurnHeader {
  std::string prompted;  ///< all that the generation prompt supplies, such as an opening <think>
  std::string shared;    ///< the part of it that earlier turns have too

  size_t length_in(std::string_view turn) const;
};

/// A rendering, and for each of the assistant's messages its place there, from the end of the header.
struct AnsweredChat {
  std::span<const Message> messages;
  ChatRendering rendering;
  std::vector<jinja::Passage> answers;  ///< by message
};

class AnswerMarker {
 public:
  explicit AnswerMarker(ChatRenderer renderer);

  const ChatRenderer& renderer() const { return renderer_; }
  std::optional<int32_t> end_of_turn() const { return end_of_turn_; }
  bool ends_last_turn() const { return ends_last_turn_; }

  TurnHeader header(const ChatValues& values) const;
  AnsweredChat render(std::span<const Message> messages, const ChatValues& values, const TurnHeader& header,
                      AnswerForm last = {}) const;

  /// Marks the answers of these messages, which are in order. The last gets an end token if it lacks one.
  MarkedIds mark(AnsweredChat chat, const ChatValues& values, std::span<const size_t> trained) const;

 private:
  TurnHeader find_header(const ChatValues& values) const;
  std::optional<int32_t> last_added(const ChatRendering& rendering, const jinja::Passage& passage) const;
  std::optional<int32_t> token_ending(const ChatRendering& rendering, const jinja::Passage& turn) const;
  bool take_end_token(const ChatRendering& rendering, jinja::Passage& answer) const;
  std::vector<jinja::Passage> without_results(const AnsweredChat& chat, const ChatValues& values, size_t message) const;

  ChatRenderer renderer_;
  std::optional<TurnHeader> header_;  ///< for a chat without variables
  std::optional<int32_t> end_of_turn_;
  bool ends_last_turn_ = false;
};

}  // namespace octavo
