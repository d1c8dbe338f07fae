#include "data/row_source.h"

#include <algorithm>

#include "core/portable.h"
#include "core/random.h"

namespace octavo {
namespace {

class TextRows final : public RowSource {
 public:
  TextRows(TextPart text, int64_t length) : text_(std::move(text)), length_(length), predictions_(text_.size() - 1) {}

  Sizes sizes() const override {
    return {.rows = ceil_div(predictions_, length_),
            .training_rows = predictions_ / length_,
            .longest = std::min(length_, predictions_),
            .dense = true};
  }

  int64_t documents_in(int64_t /*row*/) const override { return 1; }

  void add_row(int64_t row, uint64_t epoch_key, Batch& batch) const override {
    // Each epoch slides its cuts, so that the tokens which fill no row are not always the same ones.
    const int64_t start = row * length_ + static_cast<int64_t>(epoch_key % (predictions_ % length_ + 1));
    std::vector<int32_t> ids(std::min(length_ + 1, text_.size() - start));
    text_.read(start, ids);
    batch.add_text(ids);
  }

 private:
  TextPart text_;
  int64_t length_;
  int64_t predictions_;
};

class PackedRows final : public RowSource {
 public:
  PackedRows(std::vector<ExamplePool::File> files, Packing packing)
      : files_(std::move(files)), packing_(std::move(packing)) {
    sizes_.rows = sizes_.training_rows = std::ssize(packing_.row_starts) - 1;
    for (const Piece& piece : packing_.pieces) sizes_.longest = std::max<int64_t>(sizes_.longest, piece.length);
    for (int64_t row = 0; row < sizes_.rows; ++row) {
      sizes_.most_documents = std::max(sizes_.most_documents, documents_in(row));
    }
  }

  Sizes sizes() const override { return sizes_; }

  int64_t documents_in(int64_t row) const override { return packing_.row_starts[row + 1] - packing_.row_starts[row]; }

  void add_row(int64_t row, uint64_t /*epoch_key*/, Batch& batch) const override {
    for (const Piece& piece : std::span(packing_.pieces).subspan(packing_.row_starts[row], documents_in(row))) {
      const int64_t start = piece.start;
      const ExamplePool::File& file = *std::prev(std::ranges::upper_bound(files_, start, {}, &ExamplePool::File::base));
      file.examples->add_document(start - file.base, piece.length, batch);
    }
  }

 private:
  std::vector<ExamplePool::File> files_;
  Packing packing_;
  Sizes sizes_;
};

}  // namespace

std::unique_ptr<RowSource> text_rows(TextPart text, int64_t length) {
  return std::make_unique<TextRows>(std::move(text), length);
}

void ExamplePool::start_file(std::shared_ptr<const ExampleFile> file) {
  const int64_t base = files_.empty() ? 0 : files_.back().base + files_.back().examples->size();
  files_.push_back({std::move(file), base});
}

void ExamplePool::add(int64_t start, int64_t length) { pieces_.push_back({files_.back().base + start, length}); }

std::unique_ptr<RowSource> ExamplePool::pack(int64_t length, uint64_t seed) const {
  // The epochs take this key's counters from 0 up.
  const uint64_t key = random_bits(random_key(seed, RandomUse::data_order), INT64_MAX);
  return std::make_unique<PackedRows>(files_, pack_rows(pieces_, length, key));
}

}  // namespace octavo
