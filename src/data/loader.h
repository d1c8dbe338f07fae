#pragma once

#include "data/batch.h"
#include "data/token_cache.h"

namespace octavo {

/// Cuts a token stream into rows of one length.
class RowLoader {
 public:
  RowLoader(const TokenStream& stream, int64_t length) : stream_(stream), length_(length) {}

  int64_t rows_per_epoch() const { return (stream_.size() - 1) / length_; }

  /// Rows `first` to `first + count` of an endless sequence of epochs, each in an order of its own. A row depends
  /// only on its number and the seed, so batches of any size see the same rows.
  Batch shuffled(int64_t first, int64_t count, uint64_t seed) const;

  /// Up to `count` rows in the order of the text, the short last one included. Empty past the end.
  Batch in_order(int64_t first, int64_t count) const;

 private:
  void add_row(Batch& batch, int64_t start) const;

  const TokenStream& stream_;
  int64_t length_;
};

}  // namespace octavo
