#pragma once

#include <array>

#include "text/scores.h"

namespace octavo {

/// Those of sentences add up to their corpus's.
struct BleuCounts {
  static constexpr size_t kOrders = 4;

  std::array<int64_t, kOrders> ngrams{};  ///< of the hypothesis
  std::array<int64_t, kOrders> matches{};
  int64_t reference_length = 0;  ///< of the one that is closest to the hypothesis

  static BleuCounts of(const ScoredSentence& sentence, BleuUnits units);
  BleuCounts& operator+=(const BleuCounts& other);
  double score() const;
};

}  // namespace octavo
