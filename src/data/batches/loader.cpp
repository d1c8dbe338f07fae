#include "data/batches/loader.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "data/batches/shuffle.h"

namespace octavo {
namespace {

/// Weights become whole numbers of turns, so that a row's place is exact however long the run.
constexpr double kWeightedTurns = 0x1p40;

/// Looking at this many takes about a second.
constexpr int64_t kMostRowsCounted = int64_t{1} << 23;

int64_t scaled(int64_t number, int64_t part, int64_t whole) {
  return static_cast<int64_t>(static_cast<__int128_t>(number) * part / whole);
}

template <class DocumentsIn>
int64_t most_in_a_batch(int64_t rows, int64_t count, const DocumentsIn& documents_in) {
  int64_t most = 0;
  for (int64_t first = 0; first < rows; first += count) {
    int64_t documents = 0;
    for (int64_t row = first; row < std::min(first + count, rows); ++row) documents += documents_in(row);
    most = std::max(most, documents);
  }
  return most;
}

}  // namespace

RowLoader::RowLoader(std::vector<Source> sources) {
  double whole = 0;
  for (const Source& source : sources) whole += source.weight.value_or(0);
  for (Source& source : sources) {
    const RowSource::Sizes own = source.rows->sizes();
    const int64_t turns = source.weight ? std::llround(*source.weight / whole * kWeightedTurns) : own.training_rows;
    shares_.push_back({std::move(source.rows), own, turns});
    turns_ += turns;
    sizes_ = {sizes_.rows + own.rows, sizes_.training_rows + own.training_rows, std::max(sizes_.longest, own.longest),
              std::max(sizes_.most_documents, own.most_documents), sizes_.dense && own.dense};
  }
}

double RowLoader::passes_over(size_t source) const {
  const Share& share = shares_.at(source);
  return static_cast<double>(share.turns) / static_cast<double>(turns_) * static_cast<double>(sizes_.training_rows) /
         static_cast<double>(share.sizes.training_rows);
}

RowLoader::Place RowLoader::shuffled_place(int64_t number, uint64_t seed) const {
  // Each source takes evenly spaced places among those that the sources before it have left.
  uint64_t order_key = random_key(seed, RandomUse::data_order);
  int64_t turns = turns_;
  for (auto share = shares_.begin();; ++share) {
    const int64_t taken = scaled(number, share->turns, turns);
    if (scaled(number + 1, share->turns, turns) > taken) {
      const int64_t rows = share->sizes.training_rows;
      const uint64_t key = random_bits(order_key, taken / rows);
      return {share->rows.get(), Permutation(rows, key)(taken % rows), key};
    }
    number -= taken;
    turns -= share->turns;
    order_key = random_bits(~order_key, 0);
  }
}

RowLoader::Place RowLoader::place_in_order(int64_t number) const {
  auto share = shares_.begin();
  for (; number >= share->sizes.rows; ++share) number -= share->sizes.rows;
  return {share->rows.get(), number, 0};
}

Batch RowLoader::shuffled(int64_t first, int64_t count, uint64_t seed) const {
  Batch batch;
  for (int64_t number = first; number < first + count; ++number) {
    const Place place = shuffled_place(number, seed);
    place.source->add_row(place.row, place.epoch_key, batch);
  }
  return batch;
}

int64_t RowLoader::shuffled_row(int64_t number, uint64_t seed) const {
  const Place place = shuffled_place(number, seed);
  int64_t row = place.row;
  for (auto share = shares_.begin(); share->rows.get() != place.source; ++share) row += share->sizes.rows;
  return row;
}

Batch RowLoader::in_order(int64_t first, int64_t count) const {
  Batch batch;
  for (int64_t number = first; number < std::min(first + count, sizes_.rows); ++number) {
    const Place place = place_in_order(number);
    place.source->add_row(place.row, place.epoch_key, batch);
  }
  return batch;
}

std::vector<MarkedIds> RowLoader::first_documents(int64_t most) const {
  std::vector<MarkedIds> documents;
  for (int64_t row = 0; row < sizes_.rows && std::ssize(documents) < most; ++row) {
    const Batch batch = in_order(row, 1);
    int64_t place = 0;
    for (const int32_t length : batch.lengths) {
      MarkedIds& document = documents.emplace_back(MarkedIds{{batch.tokens[place]}, {false}});
      for (const int64_t end = place + length; place < end; ++place) {
        document.ids.push_back(batch.targets[place]);
        document.is_answer.push_back(batch.weights[place] > 0);
      }
    }
  }
  documents.resize(std::min<size_t>(documents.size(), most));
  return documents;
}

int64_t RowLoader::most_shuffled_documents(int64_t steps, int64_t rows_per_step, int64_t count, uint64_t seed) const {
  if (sizes_.most_documents == 1 || steps > kMostRowsCounted / rows_per_step) return count * sizes_.most_documents;
  int64_t most = 0;
  for (int64_t step = 0; step < steps; ++step) {
    most = std::max(most, most_in_a_batch(rows_per_step, count, [&](int64_t row) {
                      const Place place = shuffled_place(step * rows_per_step + row, seed);
                      return place.source->documents_in(place.row);
                    }));
  }
  return most;
}

int64_t RowLoader::most_documents_in_order(int64_t count) const {
  return most_in_a_batch(sizes_.rows, count, [&](int64_t number) {
    const Place place = place_in_order(number);
    return place.source->documents_in(place.row);
  });
}

}  // namespace octavo
