#pragma once

// The data of the objectives for which a row is one whole item: a preference, or a prompt. It is held in memory.

#include "data/batches/dataset.h"
#include "data/example_encoder.h"
#include "translate/content/segment.h"

namespace octavo {

/// What a reward is told of a prompt.
struct Task {
  std::string fields;  ///< a JSON object
  std::vector<std::string> references;
  std::string asked;                 ///< a JSON object of the prompt alone, under the usual names
  std::optional<LanguagePair> pair;  ///< of a translation
  std::string shown;                 ///< its source, as the model sees it
  std::vector<content::Term> terms;
  /// Where that has markers and stand-ins, this turns them back into the source's tags and placeholders.
  std::shared_ptr<const content::Segment> segment;
};

struct Item {
  std::vector<MarkedIds> documents;  ///< the chosen and the rejected one, or a prompt
  Task task;                         ///< of a prompt
  size_t input = 0;
  uint64_t source = 0;          ///< of a preference as in Example, and of a prompt's ids
  std::vector<uint64_t> texts;  ///< hashes of what it asks, and then of its other texts, as in Example

  const std::vector<int32_t>& prompt() const { return documents.front().ids; }
  /// Of the shortest row that holds it. A prompt must leave room for a token of its answer.
  int64_t length() const;
  /// That a model reads.
  int64_t tokens() const;
  void add_to(Batch& batch) const;
};

struct Items {
  std::vector<Item> all;  ///< by their inputs
  std::vector<InputReport> inputs;
  std::vector<std::optional<double>> weights;
  RowSummary summary;

  static Items read(std::span<const Input> inputs, const ExampleEncoder& encoder);

  /// Unless this is a trial, warns of those that do not fit in `length` tokens, and refuses an input of which nothing
  /// is left.
  void drop_long(int64_t length, bool is_trial = false);

  /// Takes out one item for each of so many prompts, and drops the others that show those prompts.
  Items hold_out(int64_t count);
  /// Counts those that show a prompt of `held`, and drops them unless they are all. Returns whether any are not.
  bool leave_out(const Items& held);
};

/// Its row numbers are those of `items->all`.
Dataset dataset_of(const std::shared_ptr<const Items>& items);

}  // namespace octavo
