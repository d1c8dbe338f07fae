#pragma once

#include <memory>

#include "data/cache/token_cache.h"

namespace octavo {

/// A token stream, or what is held out of it, or the rest. The held-out part is up to 16 evenly spaced passages.
class TextPart {
 public:
  explicit TextPart(std::shared_ptr<const TokenStream> stream)
      : stream_(std::move(stream)), period_(stream_->size() + 1) {}
  TextPart(std::shared_ptr<const TokenStream> stream, double held_share, bool is_held);

  int64_t size() const { return is_held_ ? held_tokens() : stream_->size() - held_tokens(); }
  int64_t held_tokens() const { return passages_ * passage_; }
  void read(int64_t first, std::span<int32_t> out) const;

  int64_t text_bytes(const Tokenizer& tokenizer) const;
  std::string fingerprint() const;

 private:
  std::shared_ptr<const TokenStream> stream_;
  int64_t passages_ = 0;
  int64_t period_;       ///< each of which ends in a passage
  int64_t passage_ = 0;  ///< in tokens
  bool is_held_ = false;
};

}  // namespace octavo
