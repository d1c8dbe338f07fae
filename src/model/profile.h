#pragma once

// Where a step's time goes, and how fast the device could do each kind of work.

#include "ops/backend.h"

namespace octavo {

/// The sums over all ops of one kind.
struct KindOfWork {
  Cost cost;
  int64_t ops = 0;
  double seconds = 0;
  double ceiling = 0;  ///< of `cost.amount` a second
};

/// Times each op that `work` queues, adds it to its kind, and puts the longest kind first.
void add_time_by_kind(Backend& backend, const Backend::Work& work, std::vector<KindOfWork>& kinds);

/// Measures what the device sustains on a large GEMM or cast of random values. Takes about a second for each limit.
void measure_ceilings(Backend& backend, std::span<KindOfWork> kinds);

}  // namespace octavo
