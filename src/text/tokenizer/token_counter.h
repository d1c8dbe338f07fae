#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// Finds the places of a text among its ids, which must be those without BOS. All places together take linear time.
class TokenCounter {
 public:
  TokenCounter(const Tokenizer& tokenizer, const TracedText& text, std::span<const int32_t> ids);

  /// How many of the ids the text before `offset` has by itself. No offset may be less than the one before it.
  size_t count_before(size_t offset);

 private:
  void move_cut_to(size_t offset);
  size_t count_from_cut(size_t end) const;

  const Tokenizer& tokenizer_;
  const TracedText& text_;
  std::span<const int32_t> ids_;
  std::vector<size_t> token_cuts_;
  size_t cut_ = 0;  ///< the text before it needs no more encoding
  size_t ids_before_cut_ = 0;
};

}  // namespace octavo
