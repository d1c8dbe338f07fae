#pragma once

#include "data/tokenized.h"

namespace octavo {

/// How much there is to train on.
struct DataAmount {
  double tokens = 0;
  int64_t examples = 0;
  int64_t translations = 0;  ///< among those
  int64_t bytes = 0;         ///< of text; known only to an estimate

  /// Before there is a tokenizer. It reads through files of rows.
  static DataAmount estimate(std::span<const Input> inputs);
  static DataAmount of(std::span<const TokenizedInput> inputs);
};

}  // namespace octavo
