#pragma once

#include <map>
#include <optional>

#include "text/chat/values.h"
#include "text/jinja/template.h"

namespace octavo {

struct ChatRendering : jinja::Rendering {
  std::vector<ChatPart> parts;  ///< by the source of an insertion

  std::string_view text_of(const jinja::Passage& passage) const {
    return std::string_view(text.bytes()).substr(passage.begin, passage.end - passage.begin);
  }
};

/// Runs a tokenizer's chat templates.
class ChatRenderer {
 public:
  /// Nothing if the tokenizer has none.
  static std::optional<ChatRenderer> of(const Tokenizer& tokenizer);

  /// Those of a chat, with the tokenizer's own, ready for any number of renderings.
  ChatValues values(std::string_view variables) const { return {defaults_, variables}; }

  ChatRendering render(std::span<const Message> messages, ChatValues values, bool add_generation_prompt,
                       AnswerForm last = {}) const;

  TracedText render_request(const TracedText& request, ChatValues values) const;

  /// Of the template that these values choose.
  const std::string& name(const ChatValues& values) const { return choose(values).body.name(); }
  /// Whether a template has this text as a string of its own, as it has the roles and switches that it knows.
  bool quotes(std::string_view text) const;
  /// Whether the model keeps its reasoning between <think> tags, as far as its tokenizer and templates show.
  bool has_think_tags() const;
  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  struct Choice {
    jinja::Template body;
    ArgumentsForm arguments = ArgumentsForm::either;
  };

  explicit ChatRenderer(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  const Choice& choose(const ChatValues& values) const;
  ArgumentsForm arguments_form(const jinja::Template& body) const;

  Tokenizer tokenizer_;
  std::map<std::string, Choice> choices_;
  std::string sources_;
  jinja::Entries defaults_;
};

}  // namespace octavo
