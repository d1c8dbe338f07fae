#pragma once

#include <cstdint>
#include <vector>

#include "text/chat/chat.h"

namespace octavo {

/// A row of a file, tokenized.
struct Example {
  MarkedIds tokens;
  bool is_text = false;           ///< all of it is trained, so it may be split
  bool is_rendered_chat = false;  ///< a `text` row or a completion that has a chat's markers
  /// Hashes of what it asks and of each other text in it, by which held-out examples are kept out of training.
  uint64_t source = 0;
  std::vector<uint64_t> others;
};

}  // namespace octavo
