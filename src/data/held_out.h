#pragma once

#include <map>
#include <unordered_set>

#include "data/text_part.h"
#include "data/tokenized.h"

namespace octavo {

/// The examples that --valid-split takes out of training: the first with each of the sources whose hashes are lowest.
/// The choice depends on their text alone, and not on the seed, the tokenizer or the length of a row. Where
/// the data is plain text alone, it is passages of so many tokens in all.
class HeldOut {
 public:
  /// Refuses a count that would leave nothing.
  HeldOut(std::span<const TokenizedInput> inputs, int64_t count);

  /// `input` is the index of the example's input.
  bool holds(size_t input, const StoredExample& example) const;
  bool has_source(uint64_t hash) const { return places_.contains(hash); }
  /// Whether a held-out source is its source, its answer, or any of its messages.
  bool is_shown_by(const StoredExample& example) const;
  /// Whether it leaves most of the data and some of each input, and has an example of at most `length` tokens.
  bool is_harmless(std::span<const TokenizedInput> inputs, int64_t length) const;

  TextPart part_of(const std::shared_ptr<const TokenStream>& text, bool is_held) const {
    return {text, text_share_, is_held};
  }

 private:
  double text_share_ = 0;
  std::map<uint64_t, std::pair<size_t, int64_t>> places_;  ///< by source, the input and the start
};

/// Duplicates of held-out examples can take much more out of training than was meant.
constexpr bool leaves_most(int64_t kept, int64_t all) { return 10 * kept >= 9 * all; }

/// Counts no further than `most`.
int64_t count_sources(std::span<const TokenizedInput> inputs, int64_t most);

/// The sources of the examples that --valid names, which training leaves out by the same rule.
class ValidSources {
 public:
  /// `has_same_files` says that `valid` has every file of `train`.
  ValidSources(std::span<const TokenizedInput> valid, std::span<const TokenizedInput> train, bool has_same_files);

  bool is_shown_by(const StoredExample& example) const;
  /// Then the user is measuring the training data itself, and none of it is left out.
  bool covers_training() const { return covers_training_; }

 private:
  std::unordered_set<uint64_t> sources_;
  bool covers_training_ = false;
};

}  // namespace octavo
