#pragma once

#include "text/chat/answer_grammar.h"

namespace octavo {

/// What is asked of the assistant's next turn.
struct TurnOptions {
  enum class Choice : uint8_t { automatic, none, required };
  enum class Ending : uint8_t {
    new_turn,
    open_message,  ///< the last message goes on
    none,          ///< the chat is rendered as it is
  };

  std::string tools;  ///< a JSON list in the form of OpenAI's chats; empty for none
  Choice choice = Choice::automatic;
  std::vector<std::string> allowed;  ///< the names of the tools that may be called; empty for all
  bool parallel_calls = true;
  Ending ending = Ending::new_turn;
  OutputFormat format;         ///< of the content
  bool streams_calls = false;  ///< their arguments come in pieces
};

struct StartedTurn {
  std::vector<int32_t> prompt;
  AnswerSyntax syntax;
  bool continues_text = false;             ///< the output goes on from the prompt's text, and so keeps a leading space
  std::shared_ptr<const Grammar> grammar;  ///< null if the answer is free

  std::span<const int32_t> continued() const { return std::span(prompt).first(continues_text ? prompt.size() : 0); }
};

/// Writes the prompt for a turn, and says how to read its answer. Safe to share between threads.
class Assistant {
 public:
  /// `end_tokens` are those that end an answer.
  Assistant(ChatRenderer renderer, std::span<const int32_t> end_tokens);

  StartedTurn start(Chat chat, const TurnOptions& options) const;
  /// Refuses a model whose template would lose calls and their results.
  const TemplateCalls& require_calls() const;

 private:
  TracedText render(const Chat& chat, TurnOptions::Ending ending) const;
  CallRules offer_tools(Chat& chat, const TurnOptions& options, AnswerSyntax& syntax) const;

  ChatRenderer renderer_;
  ReasoningTags reasoning_;
  std::optional<TemplateCalls> calls_;
  std::string why_no_calls_;
  std::vector<int32_t> reasoning_tokens_;
  std::vector<int32_t> call_tokens_;
};

}  // namespace octavo
