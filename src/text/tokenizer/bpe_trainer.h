#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// Learns a byte-level BPE on GPT-2's split into words. Ids 0 to 255 are the bytes, 256 is `<|endoftext|>`, and the
/// rest are merges. The vocabulary ends smaller if the text runs out of pairs. The same texts give the same file.
/// The last ids go to `whole`, if they take at most a 64th of them. Each is then one token wherever it stands. They are
/// of printable ASCII, and must span two words, so that no merge spells one.
Tokenizer train_bpe(std::span<const std::string> texts, int32_t vocabulary_size,
                    std::span<const std::string> whole = {});

}  // namespace octavo
