#pragma once

#include "core/arena.h"
#include "infer/adapters/adapter_tiles.h"
#include "infer/schedule/step_plan.h"
#include "nn/sequences.h"

namespace octavo {

/// The sizes that a step runs at. Steps of one shape and with no tiles can replay one graph.
struct StepShape {
  int64_t rows = 0;
  int64_t samples = 0;
  int64_t singles = 0;
  int64_t tiles = 0;
  int64_t about_singles = 0;
  int64_t about_longest = 0;
  int64_t few_rows = 0;       ///< in a small step of singles: the rows and the samples after so many are all padding
  bool has_states = false;    ///< of a draft head
  int64_t adapter_slots = 0;  ///< the engine's, if any row has an adapter
  int64_t sample_chunk = 0;   ///< with those: the samples that the last layer takes at once
  bool is_recurrent = false;  ///< the model is a hybrid
  int64_t state_runs = 0;     ///< if so: the stops of the spans that lie in tiles

  /// With `rounded`, rows and samples are padded to one of few sizes, each of which costs a GPU its own plans.
  static StepShape of(const StepPlan& plan, const Heads& heads, bool rounded);
  /// The same for a hybrid model.
  StepShape with_recurrence(const StepPlan& plan) const;
  /// The largest that a plan within these limits can have, in each respect.
  static StepShape largest(const StepLimits& limits, const Heads& heads, bool rounded);

  auto operator<=>(const StepShape&) const = default;
};

/// A plan as the ops read it, in one block of memory so that one copy uploads it.
struct StepInput {
  /// Only the last two parts lie where the plan's own sizes put them.
  StepInput(Arena& block, const StepShape& shape, const CacheGroups& cache_groups, int64_t listed_pages,
            int64_t copy_count);

  /// For a block in host memory. Returns the row of each of the plan's tokens.
  std::vector<int32_t> fill(const StepPlan& plan, const Heads& heads) const;

  AdapterTiles row_adapters() const { return {adapter_tiles_, most_adapter_tiles(tokens.cols, adapter_slots_)}; }
  /// Of the chunk that starts at this sample.
  AdapterTiles sample_adapters(int64_t first) const;

  Tensor tokens;
  Positions positions;
  Tensor slots;  ///< in the sequences' pages; −1 for padding
  CacheGroups groups;
  std::vector<PagedRows> rows;  ///< in each group's frames
  Tensor sample_rows;           ///< int32; −1 for padding
  SampleParams* samples;
  std::vector<QueryTile*> tiles;  ///< of those
  int32_t* page_lists = nullptr;
  PageCopy* copies = nullptr;  ///< of pages, and then of frames
  Tensor state_rows;           ///< with `has_states`
  int64_t few_rows;            ///< see StepShape
  RecurrentRows recurrent;     ///< with `is_recurrent`

 private:
  bool is_tiled(const Span& span) const;
  void fill_group(const StepPlan& plan, int64_t group, std::span<const int32_t> row_of, int32_t tile_rows) const;
  void fill_recurrence(const StepPlan& plan, std::span<const int32_t> row_of) const;
  void fill_adapters(const StepPlan& plan, std::span<const int32_t> row_of) const;

  int64_t adapter_slots_;
  int64_t sample_chunk_;
  AdapterTile* adapter_tiles_ = nullptr;  ///< of the rows, and then of each chunk of samples
};

int32_t slot_in(const StepPlan& plan, int32_t table, int32_t position);

/// Sets the counts of keys, which only a profile reads.
void count_keys(const StepPlan& plan, int64_t window, PagedRows& rows);

}  // namespace octavo
