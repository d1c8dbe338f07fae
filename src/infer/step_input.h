#pragma once

#include "core/arena.h"
#include "infer/schedule/step_plan.h"

namespace octavo {

/// The sizes that a step runs at. Steps of one shape and with no tiles can replay one graph.
struct StepShape {
  int64_t rows = 0;
  int64_t samples = 0;
  int64_t singles = 0;
  int64_t tiles = 0;
  int64_t about_singles = 0;
  int64_t about_longest = 0;

  /// With `rounded`, rows and samples are padded to one of few sizes, each of which costs a GPU its own plans.
  static StepShape of(const StepPlan& plan, const Heads& heads, bool rounded);
  /// The largest that a plan within these limits can have, in each respect.
  static StepShape largest(const StepLimits& limits, const Heads& heads, bool rounded);

  auto operator<=>(const StepShape&) const = default;
};

/// A plan as the ops read it, in one block of memory so that one copy uploads it.
struct StepInput {
  /// Only the last two parts lie where the plan's own sizes put them.
  StepInput(Arena& block, const StepShape& shape, int64_t listed_pages, int64_t copy_count);

  /// For a block in host memory.
  void fill(const StepPlan& plan, const Heads& heads) const;

  Tensor tokens;
  PagedRows rows;
  Tensor sample_rows;  ///< int32; −1 for padding
  SampleParams* samples;
  QueryTile* tiles;
  int32_t* page_lists;
  PageCopy* copies;
};

/// Sets the counts of keys, which only a profile reads.
void count_keys(const StepPlan& plan, PagedRows& rows);

}  // namespace octavo
