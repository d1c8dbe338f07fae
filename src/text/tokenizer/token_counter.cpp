#include "text/tokenizer/token_counter.h"

#include <algorithm>

namespace octavo {

size_t TokenCounter::count_before(size_t offset) {
  const std::string_view bytes = text_.bytes();
  if (const size_t length = tokenizer_.last_cut(bytes.substr(cut_, offset - cut_)); length > 0) {
    ids_before_cut_ += count_from_cut(cut_ + length);
    cut_ += length;
  }
  return ids_before_cut_ + count_from_cut(offset);
}

size_t TokenCounter::count_from_cut(size_t end) const {
  const std::vector<int32_t> own = tokenizer_.encode_traced(text_.part(cut_, end), cut_ > 0);
  return std::ranges::mismatch(own, ids_.subspan(ids_before_cut_)).in1 - own.begin();
}

}  // namespace octavo
