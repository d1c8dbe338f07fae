#pragma once

#include <array>

#include "translate/scores.h"

namespace octavo {

/// Those of sentences add up to their corpus's.
struct BleuCounts {
  static constexpr size_t kOrders = 4;

  std::array<int64_t, kOrders> ngrams{};  ///< of the hypothesis
  std::array<int64_t, kOrders> matches{};
  int64_t reference_length = 0;  ///< of the one that is closest to the hypothesis

  static BleuCounts of(const ScoredSentence& sentence, BleuUnits units);
  double score() const { return score_up_to(kOrders); }
  /// Leaves out the orders that a short sentence has no n-grams of, as sacreBLEU does for a single one.
  double sentence_score() const;

 private:
  double score_up_to(size_t orders) const;
};

/// sacreBLEU's tokenizers `13a` and `zh`. Each gives a line with white space between its words, and after the last.
std::string spaced_as_13a(std::string_view line);
std::string spaced_as_zh(std::string_view line);

}  // namespace octavo
