#include "text/tokenizer/cut.h"

#include "text/tokenizer/tokenizer_file.h"
#include "text/utf8.h"

namespace octavo {
namespace {

/// One character on each side of a place.
struct Neighbours {
  std::string_view left;
  std::string_view right;
};

char32_t character_of(std::string_view bytes) { return take_character(bytes); }

bool may_split_token(const AddedTokens& added, const Neighbours& sides) {
  return added.may_join(sides.left, sides.right);
}

bool is_safe_for_bytes(const TokenizerParts& parts, const Neighbours& sides) {
  const char32_t left = character_of(sides.left);
  const char32_t right = character_of(sides.right);
  const bool ends_word =
      parts.pipeline.family == TokenizerFamily::gpt2 ? ends_gpt2_word(left, right) : ends_llama3_word(left, right);
  // NFC may turn what is not ASCII into the end of a token.
  if (parts.pipeline.normalizer.nfc && left >= 0x80 && parts.added[1].looks_ahead()) return false;
  // One side is ASCII white space, which NFC never reaches across, and which no token found after NFC may hold.
  return ends_word && !may_split_token(parts.added[0], sides) && !may_split_token(parts.added[1], sides);
}

Neighbours marked_by(const Normalizer& normalizer, Neighbours sides) {
  if (normalizer.marks_spaces && sides.left == " ") sides.left = kSpaceMark;
  if (normalizer.marks_spaces && sides.right == " ") sides.right = kSpaceMark;
  return sides;
}

bool is_safe_for_characters(const TokenizerParts& parts, const Neighbours& raw) {
  const Neighbours normalized = marked_by(parts.pipeline.normalizer, raw);
  const Neighbours merged = marked_by(parts.pipeline.metaspace, normalized);
  // The text after an added token may get a mark in front, and that after a cut gets none.
  if (parts.added[0].may_end_with(raw.left.back()) || parts.added[1].may_end_with(normalized.left.back())) return false;
  return !may_split_token(parts.added[0], raw) && !may_split_token(parts.added[1], normalized) &&
         !parts.model.may_join(character_of(merged.left), character_of(merged.right));
}

}  // namespace

size_t find_last_cut(const TokenizerParts& parts, std::string_view text) {
  const auto take_last = [&] {
    const std::string_view last = text.substr(character_start(text, text.size() - 1));
    text.remove_suffix(last.size());
    return last;
  };
  const auto is_safe =
      parts.pipeline.family == TokenizerFamily::sentence_piece ? is_safe_for_characters : is_safe_for_bytes;
  if (text.empty()) return 0;
  std::string_view right = take_last();
  if (find_invalid_utf8(right) && !text.empty()) right = take_last();  // the text stops inside a character
  while (!text.empty()) {
    const size_t cut = text.size();
    const std::string_view left = take_last();
    if (is_safe(parts, {left, right})) return cut;
    right = left;
  }
  return 0;
}

}  // namespace octavo
