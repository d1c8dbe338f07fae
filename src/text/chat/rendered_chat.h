#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/chat/chat.h"

namespace octavo {

/// Tells a whole chat that was saved as its template renders it from a text that only mentions the markers.
class RenderedChats {
 public:
  RenderedChats(Tokenizer tokenizer, const ChatTemplate& chat_template);

  /// Whether it opens as a chat does, passes to the assistant, and ends a turn or asks for one. Any other family's
  /// markup counts too, where the tokenizer has its special tokens.
  bool is_chat(std::string_view text) const;

 private:
  std::string_view without_begin(std::string_view text) const;
  bool has_own_markup(std::string_view text) const;
  bool has_other_markup(std::string_view text) const;

  Tokenizer tokenizer_;
  std::string begin_;
  std::vector<std::string> openings_;  ///< the first token of a chat without a system message, and of one with it
  std::string handover_;               ///< from the end of the user's text to the start of the answer
  std::vector<std::string> endings_;   ///< none, if the template leaves the last turn open
};

}  // namespace octavo
