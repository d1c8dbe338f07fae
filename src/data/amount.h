#pragma once

#include "data/tokenized.h"

namespace octavo {

/// How much there is to train on.
struct DataAmount {
  double tokens = 0;
  int64_t examples = 0;
  int64_t translations = 0;  ///< among those
  int64_t bytes = 0;         ///< of text; known only to an estimate
  double prose_tokens = 0;   ///< in plain text, and in examples that are trained on whole; not known to an estimate

  bool is_mostly_prose() const { return prose_tokens > tokens / 2; }

  /// Before there is a tokenizer. It reads through files of rows.
  static DataAmount estimate(std::span<const Input> inputs);
  static DataAmount of(std::span<const TokenizedInput> inputs);
};

}  // namespace octavo
