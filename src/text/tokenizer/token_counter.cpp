#include "text/tokenizer/token_counter.h"

#include <algorithm>

#include "text/tokenizer/cut.h"

namespace octavo {

TokenCounter::TokenCounter(const Tokenizer& tokenizer, const TracedText& text, std::span<const int32_t> ids)
    : tokenizer_(tokenizer), text_(text), ids_(ids), token_cuts_(find_token_cuts(*tokenizer.parts_, text)) {}

size_t TokenCounter::count_before(size_t offset) {
  // The last token before the offset may reach over it, and the text up to there then has no such token.
  const auto next = std::ranges::upper_bound(token_cuts_, offset);
  if (next - token_cuts_.begin() >= 2) move_cut_to(next[-2]);
  move_cut_to(cut_ + tokenizer_.last_cut(std::string_view(text_.bytes()).substr(cut_, offset - cut_)));
  return ids_before_cut_ + count_from_cut(offset);
}

void TokenCounter::move_cut_to(size_t offset) {
  if (offset <= cut_) return;
  ids_before_cut_ += count_from_cut(offset);
  cut_ = offset;
}

size_t TokenCounter::count_from_cut(size_t end) const {
  const std::vector<int32_t> own = tokenizer_.encode_traced(text_.part(cut_, end), cut_ > 0);
  return std::ranges::mismatch(own, ids_.subspan(ids_before_cut_)).in1 - own.begin();
}

}  // namespace octavo
