#pragma once

#include <optional>

#include "data/row_source.h"

namespace octavo {

/// Yields the rows of one or more sources.
class RowLoader {
 public:
  struct Source {
    std::unique_ptr<RowSource> rows;
    std::optional<double> weight;  ///< of all sources or of none; without it, a source weighs as many as its rows
  };

  explicit RowLoader(std::vector<Source> sources);

  /// Of all sources together, whatever their weights.
  const RowSource::Sizes& sizes() const { return sizes_; }
  /// How many times an epoch goes through a source.
  double passes_over(size_t source) const;

  /// Rows `first` to `first + count` of an endless sequence, in which the sources take turns by weight, and each goes
  /// through its rows in a new order every time. A row depends only on its number and the seed, so batches of any size
  /// see the same rows.
  Batch shuffled(int64_t first, int64_t count, uint64_t seed) const;

  /// Which row that one is, counted through the sources in order.
  int64_t shuffled_row(int64_t number, uint64_t seed) const;

  /// Up to `count` rows in the order of the sources, short ones included. Empty past the end.
  Batch in_order(int64_t first, int64_t count) const;

  /// The first documents in that order, each with its last target.
  std::vector<MarkedIds> first_documents(int64_t most) const;

  /// The most documents in a batch, where the rows of each of the first steps are taken `count` at a time.
  int64_t most_shuffled_documents(int64_t steps, int64_t rows_per_step, int64_t count, uint64_t seed) const;
  int64_t most_documents_in_order(int64_t count) const;

 private:
  struct Share {
    std::unique_ptr<RowSource> rows;
    RowSource::Sizes sizes;
    int64_t turns;  ///< in every `turns_` rows
  };

  struct Place {
    const RowSource* source;
    int64_t row;
    uint64_t epoch_key;
  };

  Place shuffled_place(int64_t number, uint64_t seed) const;
  Place place_in_order(int64_t number) const;

  std::vector<Share> shares_;
  int64_t turns_ = 0;
  RowSource::Sizes sizes_{.dense = true};
};

}  // namespace octavo
