#include "text/chat/rendered_chat.h"

#include <algorithm>

#include "core/error.h"
#include "text/characters.h"

namespace octavo {

RenderedChats::RenderedChats(Tokenizer tokenizer, const ChatTemplate& chat_template)
    : tokenizer_(std::move(tokenizer)), begin_(tokenizer_.special_tokens()["bos_token"]) {
  const auto study = [&](const Chat& chat) {
    const TracedText text = chat_template.render(chat, false);
    const auto insertions = text.insertions();
    if (insertions.size() < 4) return;
    const std::string_view opening = without_begin(std::string_view(text.bytes()).substr(0, insertions[0].begin));
    const std::vector<int32_t> ids = tokenizer_.encode(opening, {.add_begin = false, .after_cut = true});
    openings_.emplace_back(ids.empty() ? "" : trim(tokenizer_.token_text(ids.front())));
    if (handover_.empty()) handover_ = trim(text.part(insertions[0].end, insertions[1].begin).bytes());
  };
  Chat chat{{{"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}}};
  try {
    study(chat);
    chat.messages.insert(chat.messages.begin(), {"system", "s"});
    study(chat);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a template may refuse either sample
  }
  if (!chat_template.ends_last_turn()) return;
  endings_ = {handover_};
  for (const std::optional<int32_t> token : {chat_template.end_of_turn(), tokenizer_.end_token()}) {
    if (token) endings_.emplace_back(trim(tokenizer_.token_text(*token)));
  }
}

/// Scripts that render chats often take BOS off again, since the tokenizer adds one.
std::string_view RenderedChats::without_begin(std::string_view text) const {
  text = trim_start(text);
  return begin_.empty() || !text.starts_with(begin_) ? text : trim_start(text.substr(begin_.size()));
}

bool RenderedChats::has_own_markup(std::string_view text) const {
  const std::string_view body = without_begin(text);
  const auto opens = [&](const std::string& opening) { return body.starts_with(opening); };
  const auto ends = [&](const std::string& ending) { return body.ends_with(ending); };
  return !handover_.empty() && std::ranges::any_of(openings_, opens) &&
         (endings_.empty() || std::ranges::any_of(endings_, ends)) && body.find(handover_) != std::string_view::npos;
}

/// A special token at each end, and one that names the assistant or is followed by its name.
bool RenderedChats::has_other_markup(std::string_view text) const {
  if (text.empty() || is_letter(first_character(text)) || is_one_of(last_character(text), kStops)) return false;
  const std::vector<int32_t> ids = tokenizer_.encode(text, {.add_begin = false});
  if (ids.empty() || !tokenizer_.is_special(ids.front()) || !tokenizer_.is_special(ids.back())) return false;
  return std::ranges::any_of(ids.begin() + 1, ids.end(), [&](const int32_t& id) {
    if (!tokenizer_.is_special(id)) return false;
    const std::span<const int32_t> rest(&id + 1, ids.data() + ids.size());
    const std::string next = tokenizer_.decode(rest.first(std::min<size_t>(rest.size(), 9)));
    return next.starts_with("assistant") || next.starts_with("model\n") ||
           tokenizer_.token_text(id).find("ssistant") != std::string::npos;
  });
}

bool RenderedChats::is_chat(std::string_view text) const {
  return has_own_markup(trim(text)) || has_other_markup(trim(text));
}

}  // namespace octavo
