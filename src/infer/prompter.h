#pragma once

#include "infer/schedule/request.h"
#include "model/hf/model_folder.h"
#include "text/chat/chat.h"

namespace octavo {

class Assistant;
struct StartedTurn;

/// Starts requests from text: it sets their prompts and end tokens. Safe to share between threads.
class Prompter {
 public:
  explicit Prompter(const ModelFolder& folder);

  /// For an adapter over its model, which may have a chat template or end tokens of its own. Refuses other ids.
  Prompter for_adapter(const ModelFolder& adapted) const;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool has_chat() const { return chat_.has_value(); }

  /// The text is taken as it is. An empty prompt stands for the start of a document.
  Request continuation(std::string_view text) const;
  Request continuation(std::vector<int32_t> ids) const;
  /// For the assistant's next message. Refuses a model with no chat template.
  Request answer(const Chat& chat) const;
  /// For a prompt that a chat template has already rendered.
  Request answer(std::vector<int32_t> ids) const;
  Request answer(const StartedTurn& turn) const;
  /// For turns with tools or reasoning. Refuses a model with no chat template.
  const Assistant& assistant() const;

 private:
  Prompter(const ModelFolder& folder, Tokenizer tokenizer);

  Tokenizer tokenizer_;
  std::vector<int32_t> end_tokens_;
  std::optional<ChatTemplate> chat_;
  std::shared_ptr<const Assistant> assistant_;
  std::string why_no_chat_;
};

}  // namespace octavo
