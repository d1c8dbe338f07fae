#pragma once

#include <array>

#include "text/scores.h"

namespace octavo {

/// Those of sentences add up to their corpus's.
struct ChrfCounts {
  struct Order {
    int64_t hypothesis = 0;
    int64_t reference = 0;
    int64_t matches = 0;
  };

  std::array<Order, 6> orders{};

  /// With the reference that suits the hypothesis best.
  static ChrfCounts of(const ScoredSentence& sentence);
  ChrfCounts& operator+=(const ChrfCounts& other);
  double score() const;
};

}  // namespace octavo
