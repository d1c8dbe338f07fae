#include "text/tokenizer/pre_tokenizer.h"

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo {

bool Splitter::separates(Neighbours sides) const {
  if (pattern.may_match_nothing()) return false;
  const Cover left = pattern.cover_before_cut(sides.left);
  const Cover right = pattern.cover_after_cut(sides.right);
  return !(left.gap && right.gap) && !(left.gap && right.match && keeps_together(false, true)) &&
         !(left.match && right.gap && keeps_together(true, false)) &&
         !(left.match && right.match && keeps_together(true, true));
}

const Splitter& gpt2_words() {
  static const Splitter words{Regex(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)")};
  return words;
}

size_t last_word_end(std::string_view text) {
  for (size_t at = text.size(); at-- > 1;) {
    const auto byte = static_cast<uint8_t>(text[at]);
    if (byte < 0x80 && is_white_space(byte) && !is_white_space(last_character(text.substr(0, at)))) return at;
  }
  return 0;
}

}  // namespace octavo
