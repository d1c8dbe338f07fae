#pragma once

#include <array>

#include "translate/scores.h"

namespace octavo {

/// Those of sentences add up to their corpus's.
struct ChrfCounts {
  struct Order {
    int64_t hypothesis = 0;
    int64_t reference = 0;
    int64_t matches = 0;
  };

  static constexpr size_t kOrders = 6;

  std::array<Order, kOrders> orders{};

  /// With the reference that suits the hypothesis best.
  static ChrfCounts of(const ScoredSentence& sentence);
  double score() const;
};

}  // namespace octavo
