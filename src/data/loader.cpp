#include "data/loader.h"

#include <algorithm>

#include "core/random.h"
#include "data/shuffle.h"

namespace octavo {

Batch RowLoader::shuffled(int64_t first, int64_t count, uint64_t seed) const {
  const int64_t rows = rows_per_epoch();
  const int64_t leftover = (stream_.size() - 1) % length_;
  Batch batch;
  for (int64_t number = first; number < first + count; ++number) {
    const uint64_t key = random_bits(random_key(seed, RandomUse::data_order), number / rows);
    // Each epoch slides its cuts, so that the tokens which fill no row are not always the same ones.
    const auto offset = static_cast<int64_t>(key % (leftover + 1));
    add_row(batch, offset + Permutation(rows, key)(number % rows) * length_);
  }
  return batch;
}

Batch RowLoader::in_order(int64_t first, int64_t count) const {
  Batch batch;
  for (int64_t row = first; row < first + count && row * length_ < stream_.size() - 1; ++row) {
    add_row(batch, row * length_);
  }
  return batch;
}

void RowLoader::add_row(Batch& batch, int64_t start) const {
  std::vector<int32_t> ids(std::min(length_ + 1, stream_.size() - start));
  stream_.read(start, ids);
  batch.add_text(ids);
}

}  // namespace octavo
