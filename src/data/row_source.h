#pragma once

#include <memory>

#include "data/batches/batch.h"
#include "data/batches/packing.h"
#include "data/cache/example_file.h"
#include "data/text_part.h"

namespace octavo {

/// Numbered rows of up to some length, whatever they are made of.
class RowSource {
 public:
  struct Sizes {
    int64_t rows = 0;
    int64_t training_rows = 0;   ///< the first so many; plain text leaves out its short last one
    int64_t longest = 0;         ///< document
    int64_t most_documents = 1;  ///< in a row
    bool dense = false;          ///< each training row is one document of the full length
  };

  virtual ~RowSource() = default;

  virtual Sizes sizes() const = 0;
  virtual int64_t documents_in(int64_t row) const = 0;
  /// `epoch_key` may vary a training row from one epoch to the next. With 0, the rows hold all of the data.
  virtual void add_row(int64_t row, uint64_t epoch_key, Batch& batch) const = 0;
};

/// Cuts a token stream into rows of one length.
std::unique_ptr<RowSource> text_rows(TextPart text, int64_t length);

/// Gathers pieces of examples from any number of files, and packs them into rows.
class ExamplePool {
 public:
  /// The pieces that follow are in this file.
  void start_file(std::shared_ptr<const ExampleFile> file);
  void add(int64_t start, int64_t length);

  bool empty() const { return pieces_.empty(); }
  std::unique_ptr<RowSource> pack(int64_t length, uint64_t seed) const;

  struct File {
    std::shared_ptr<const ExampleFile> examples;
    int64_t base;  ///< a piece's start counts through all the files
  };

 private:
  std::vector<File> files_;
  std::vector<Piece> pieces_;
};

}  // namespace octavo
