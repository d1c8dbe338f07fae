#pragma once

#include <cstdint>

#include "data/cache/token_file.h"
#include "data/corpus.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// Adds each file's ids and the end token to `out`, using all threads and a few megabytes for each.
/// Returns the bytes of normalized text.
int64_t tokenize_corpus(const Corpus& corpus, const Tokenizer& tokenizer, TokenFileWriter& out);

}  // namespace octavo
