#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace octavo {

class AnswerMarker;

struct Message {
  std::string role;
  std::string content;
  std::string extras;  ///< a JSON object of its other fields, such as `tool_calls`; empty for none
};

struct Chat {
  std::vector<Message> messages;
  std::string variables;  ///< a JSON object of further template variables, such as `tools`; empty for none
};

/// Token ids, and which of them a model is to learn to produce.
struct MarkedIds {
  std::vector<int32_t> ids;
  std::vector<bool> is_answer;
};

/// A tokenizer's Jinja chat template. It is cheap to copy, and safe to share between threads. What the template
/// refuses or cannot do is an InputError.
class ChatTemplate {
 public:
  /// Nothing if the tokenizer has none.
  static std::optional<ChatTemplate> of(const Tokenizer& tokenizer);

  /// The text that transformers' `apply_chat_template` gives, once each tool call's arguments have the form that the
  /// template needs. All that it has from the chat is an insertion, so only the template writes special tokens.
  TracedText render(const Chat& chat, bool add_generation_prompt) const;
  /// The prompt of one user's message, of which only the insertions stay text.
  TracedText render_request(const TracedText& request, std::string_view variables) const;

  /// The ids after which the assistant's answer is to follow. As in transformers, only the template writes BOS, so it
  /// is never doubled.
  std::vector<int32_t> encode_prompt(const Chat& chat) const;
  /// The same for training, which refuses an unknown role and a chat of which the template leaves something out.
  std::vector<int32_t> encode_whole_prompt(const Chat& chat) const;

  /// Marks each of the assistant's messages from `prompt_messages` on, once, in full and after all its context. That
  /// takes more than one example where the template rewrites earlier turns: the first has the last answer. Refuses as
  /// encode_whole_prompt() does.
  std::vector<MarkedIds> encode_examples(const Chat& chat, size_t prompt_messages) const;

  /// The token with which the template ends the assistant's turn, if it does so with one.
  std::optional<int32_t> end_of_turn() const;
  /// Some templates write that token only when another turn follows.
  bool ends_last_turn() const;

 private:
  explicit ChatTemplate(std::shared_ptr<const AnswerMarker> marker) : marker_(std::move(marker)) {}

  std::shared_ptr<const AnswerMarker> marker_;
};

}  // namespace octavo
