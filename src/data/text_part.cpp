#include "data/text_part.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/portable.h"

namespace octavo {

TextPart::TextPart(std::shared_ptr<const TokenStream> stream, double held_share, bool is_held)
    : TextPart(std::move(stream)) {
  constexpr int64_t kShortestPassage = 4096;
  const int64_t held = std::llround(held_share * static_cast<double>(stream_->size()));
  is_held_ = is_held;
  if (held < 2) return;
  passages_ = std::clamp<int64_t>(held / kShortestPassage, 1, 16);
  period_ = stream_->size() / passages_;
  passage_ = std::min(held / passages_, period_ - 1);
}

void TextPart::read(int64_t first, std::span<int32_t> out) const {
  const int64_t own = is_held_ ? passage_ : period_ - passage_;  // in a period
  while (!out.empty()) {
    const int64_t period = std::min(first / own, passages_);  // past the last passage, the stream's end is all one
    const int64_t within = first - period * own;
    const int64_t count = period < passages_ ? std::min(std::ssize(out), own - within) : std::ssize(out);
    stream_->read(period * period_ + (is_held_ ? period_ - passage_ : 0) + within, out.first(count));
    out = out.subspan(count);
    first += count;
  }
}

int64_t TextPart::text_bytes(const Tokenizer& tokenizer) const {
  if (held_tokens() == 0) return stream_->text_bytes();
  TextPart held = *this;
  held.is_held_ = true;
  std::vector<int32_t> ids(held.size());
  held.read(0, ids);
  std::erase_if(ids, [&](int32_t id) { return tokenizer.is_special(id); });
  const int64_t bytes = std::ssize(tokenizer.decode(ids));
  return is_held_ ? bytes : stream_->text_bytes() - bytes;
}

std::string TextPart::fingerprint() const {
  if (held_tokens() == 0) return stream_->fingerprint();
  return fmt::format("{} {} {}", stream_->fingerprint(), is_held_ ? "only" : "less", held_tokens());
}

}  // namespace octavo
