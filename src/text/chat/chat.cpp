#include "text/chat/chat.h"

#include "text/chat/answers.h"
#include "text/chat/losses.h"

namespace octavo {

std::optional<ChatTemplate> ChatTemplate::of(const Tokenizer& tokenizer) {
  std::optional<ChatRenderer> renderer = ChatRenderer::of(tokenizer);
  if (!renderer) return std::nullopt;
  return ChatTemplate(std::make_shared<const AnswerMarker>(std::move(*renderer)));
}

TracedText ChatTemplate::render(const Chat& chat, bool add_generation_prompt) const {
  const ChatRenderer& renderer = marker_->renderer();
  return renderer.render(chat.messages, renderer.values(chat.variables), add_generation_prompt).text;
}

TracedText ChatTemplate::render_request(const TracedText& request, std::string_view variables) const {
  const ChatRenderer& renderer = marker_->renderer();
  return renderer.render_request(request, renderer.values(variables));
}

std::vector<int32_t> ChatTemplate::encode_prompt(const Chat& chat) const {
  return marker_->renderer().tokenizer().encode_traced(render(chat, true));
}

std::vector<int32_t> ChatTemplate::encode_whole_prompt(const Chat& chat) const {
  const ChatRenderer& renderer = marker_->renderer();
  check_roles(renderer, chat.messages);
  const ChatRendering rendering = renderer.render(chat.messages, renderer.values(chat.variables), true);
  const ChatLosses losses(renderer, chat.messages, rendering);
  if (const ChatPart* part = losses.missing_context(chat.messages.size() - 1, rendering.text.size())) {
    reject_loss(*part, chat.messages);
  }
  return renderer.tokenizer().encode_traced(rendering.text);
}

std::optional<int32_t> ChatTemplate::end_of_turn() const { return marker_->end_of_turn(); }

bool ChatTemplate::ends_last_turn() const { return marker_->ends_last_turn(); }

}  // namespace octavo
