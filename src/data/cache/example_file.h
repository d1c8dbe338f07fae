#pragma once

// Examples as the words of a token file. docs/data.md gives their layout.

#include <functional>

#include "data/batches/batch.h"
#include "data/cache/token_cache.h"
#include "data/example.h"
#include "data/rows.h"
#include "translate/translation.h"

namespace octavo {

/// What was seen on the way through an input's rows.
struct RowSummary {
  RowCounts left_out;
  bool has_chats = false;
  std::vector<LanguagePair> pairs;
  std::map<LanguagePair, Cues> cues;  ///< of the canonical pairs that have any

  void add_cues(const TranslationRow& row);
};

void write_example(const Example& example, TokenFileWriter& out);
/// After the last example.
void write_summary(const RowSummary& summary, TokenFileWriter& out);

/// An example as it lies in its file.
struct StoredExample {
  int64_t start = 0;               ///< of its first token
  std::span<const int32_t> words;  ///< a token each, valid during the visit
  bool is_text = false;
  bool is_rendered_chat = false;
  uint64_t source = 0;
  std::span<const uint64_t> others;
};

constexpr bool is_answer_word(int32_t word) { return word < 0; }
MarkedIds marked_ids(std::span<const int32_t> words);

class ExampleFile {
 public:
  /// Checks the whole stream, so that the many small reads of a step need not.
  explicit ExampleFile(TokenStream stream);

  /// In words.
  int64_t size() const { return stream_.size(); }
  const RowSummary& summary() const { return summary_; }

  void for_each(const std::function<void(const StoredExample&)>& visit) const;

  /// Adds a document of `length` tokens from `start`, each of which predicts the next.
  void add_document(int64_t start, int64_t length, Batch& batch) const;

 private:
  TokenStream stream_;
  int64_t examples_end_ = 0;
  RowSummary summary_;
};

}  // namespace octavo
