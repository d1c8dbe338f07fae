#pragma once

#include <cstdint>
#include <optional>
#include <queue>
#include <span>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "text/tokenizer/bpe.h"

namespace octavo {

struct CountedWord {
  std::string_view text;
  int64_t count = 0;
};

/// Merges the most frequent pair of symbols, again and again. Each pair knows where it occurs, so a merge costs as much
/// as it changes, and all merges together about as much as one pass over the words.
class MergeLearner {
 public:
  /// The first symbols are the bytes, with their values as ids. No word may be empty.
  explicit MergeLearner(std::span<const CountedWord> words);

  /// Takes the most frequent pair. Gives nothing when every word is one symbol.
  std::optional<Merge> merge_next(int32_t result);

 private:
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
    int32_t word;
  };

  struct Pair {
    int64_t count = 0;
    std::vector<int32_t> positions;  ///< of the left symbol, in rising order; some may since have changed
  };

  void count_pair_at(int32_t at);
  void uncount_pair_at(int32_t at);
  void merge_at(int32_t at, const Merge& merge);
  void queue_new_pairs();
  std::optional<uint64_t> take_best_pair();

  std::span<const CountedWord> words_;
  std::vector<Symbol> symbols_;
  std::unordered_map<uint64_t, Pair> pairs_;
  std::vector<uint64_t> new_pairs_;
  /// (count, tie-break, key). Counts only fall once queued, so an entry is corrected when it reaches the top.
  std::priority_queue<std::tuple<int64_t, uint64_t, uint64_t>> queue_;
};

}  // namespace octavo
