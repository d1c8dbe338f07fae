#include "infer/step_input.h"

#include <bit>

namespace octavo {
namespace {

/// A tile of so few rows would leave most of a multiprocessor idle for the whole length of the sequence.
constexpr int64_t kMostSinglesInSpan = 4;

bool suits_tiles(const Span& span) { return span.count > kMostSinglesInSpan && span.draft_tokens == 0; }

int64_t power_of_two(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

/// Few sizes need few graphs, and a GEMM is quicker with its last tile full than with it part empty.
int64_t rounded_up(int64_t count) {
  return round_up(count, count <= 16 ? 16 : count <= 192 ? 32 : count <= 384 ? 64 : 128);
}

template <class T>
T* place(Arena& block, int64_t count) {
  return static_cast<T*>(block.bytes(count * int64_t{sizeof(T)}));
}

Tensor place_ids(Arena& block, int64_t count) {
  return Tensor::dense(place<int32_t>(block, count), DType::i32, 1, count);
}

}  // namespace

int32_t slot_in(const StepPlan& plan, int32_t table, int32_t position) {
  return static_cast<int32_t>(plan.page_lists[table + position / kPageSize] * kPageSize + position % kPageSize);
}

StepShape StepShape::of(const StepPlan& plan, const Heads& heads, bool rounded) {
  StepShape shape{std::ssize(plan.tokens), std::ssize(plan.samples)};
  if (rounded) shape = {rounded_up(shape.rows), rounded_up(shape.samples)};
  shape.singles = shape.rows;
  shape.has_states = !plan.state_rows.empty();
  // Without tiles, a short prompt replays a graph and runs in the persistent kernel, as decoding does.
  const bool is_short = rounded && shape.rows == kPadding;
  for (const Span& span : plan.spans) {
    if (!is_short && suits_tiles(span)) {
      shape.singles -= span.count;
      shape.tiles += ceil_div(span.count, rows_in_tile(heads));
    } else {
      shape.about_singles += span.count;
      shape.about_longest = std::max<int64_t>(shape.about_longest, span.position + span.count);
    }
  }
  shape.about_singles = std::min(power_of_two(shape.about_singles), shape.singles);
  shape.about_longest = power_of_two(std::max<int64_t>(shape.about_longest, 128));
  if (rounded && shape.tiles == 0 && shape.rows == kPadding && shape.samples == kPadding)
    shape.few_rows = power_of_two(std::max(std::ssize(plan.tokens), std::ssize(plan.samples)));
  return shape;
}

StepShape StepShape::with_recurrence(const StepPlan& plan) const {
  StepShape shape = *this;
  shape.is_recurrent = true;
  shape.few_rows = 0;  // the persistent kernel has no delta-net
  for (const Span& span : plan.spans) shape.state_runs += tiles > 0 && suits_tiles(span) ? span.stops : 0;
  return shape;
}

StepShape StepShape::largest(const StepLimits& limits, const Heads& heads, bool rounded) {
  const int64_t rows = rounded ? rounded_up(limits.tokens) : limits.tokens;
  return {rows, rows, rows, limits.sequences + rows / rows_in_tile(heads), rows, INT32_MAX};
}

StepInput::StepInput(Arena& block, const StepShape& shape, const CacheGroups& cache_groups, int64_t listed_pages,
                     int64_t copy_count)
    : tokens(place_ids(block, shape.rows)),
      positions{place_ids(block, shape.rows), place_ids(block, shape.rows)},
      slots(place_ids(block, shape.rows)),
      groups(cache_groups),
      sample_rows(place_ids(block, shape.samples)),
      samples(place<SampleParams>(block, shape.samples)),
      few_rows(shape.few_rows),
      adapter_slots_(shape.adapter_slots),
      sample_chunk_(shape.sample_chunk) {
  if (shape.has_states) state_rows = place_ids(block, shape.rows);
  if (adapter_slots_ > 0) {
    const int64_t of_samples = ceil_div(shape.samples, sample_chunk_) *
                               most_adapter_tiles(std::min(shape.samples, sample_chunk_), adapter_slots_);
    adapter_tiles_ = place<AdapterTile>(block, row_adapters().count + of_samples);
  }
  for (int64_t group = 0; group < groups.count(); ++group) {
    rows.push_back({.positions = positions.within,
                    .slots = groups.windowed > 0 ? place_ids(block, shape.rows) : slots,
                    .tables = place_ids(block, shape.rows),
                    .singles = shape.singles,
                    .tiles = tiles.emplace_back(place<QueryTile>(block, shape.tiles)),
                    .tile_count = shape.tiles,
                    .about_singles = shape.about_singles,
                    .about_longest = shape.about_longest});
  }
  if (shape.is_recurrent) {
    recurrent = {shape.singles,
                 place<StateMove>(block, shape.singles),
                 {shape.state_runs, shape.rows - shape.singles, place<int32_t>(block, shape.state_runs + 1)},
                 place<StateMove>(block, shape.state_runs)};
  }
  page_lists = place<int32_t>(block, listed_pages);
  copies = place<PageCopy>(block, copy_count);
  for (PagedRows& own : rows) own.page_lists = page_lists;
}

bool StepInput::is_tiled(const Span& span) const { return rows.front().tile_count > 0 && suits_tiles(span); }

AdapterTiles StepInput::sample_adapters(int64_t first) const {
  if (adapter_slots_ == 0) return {};
  return {
      adapter_tiles_ + row_adapters().count + first / sample_chunk_ * most_adapter_tiles(sample_chunk_, adapter_slots_),
      most_adapter_tiles(std::min(sample_chunk_, sample_rows.cols - first), adapter_slots_)};
}

void StepInput::fill_adapters(const StepPlan& plan, std::span<const int32_t> row_of) const {
  const auto group = [](std::span<const RowAdapter> adapters, AdapterTiles place) {
    group_rows(adapters, std::span(const_cast<AdapterTile*>(place.all), place.count));
  };
  std::vector<RowAdapter> of_rows(tokens.cols);
  for (const Span& span : plan.spans)
    std::fill_n(&of_rows[row_of[span.first]], span.count, RowAdapter{span.adapter_slot, span.adapter_rank});
  group(of_rows, row_adapters());
  std::vector<RowAdapter> of_samples(sample_rows.cols);
  std::ranges::transform(plan.sample_tokens, of_samples.begin(), [&](int32_t token) { return of_rows[row_of[token]]; });
  for (int64_t first = 0; first < sample_rows.cols; first += sample_chunk_)
    group(std::span(of_samples).subspan(first, std::min(sample_chunk_, sample_rows.cols - first)),
          sample_adapters(first));
}

void StepInput::fill_recurrence(const StepPlan& plan, std::span<const int32_t> row_of) const {
  auto* of_singles = const_cast<StateMove*>(recurrent.single_moves);
  auto* of_run = const_cast<StateMove*>(recurrent.run_moves);
  auto* start = const_cast<int32_t*>(recurrent.runs.starts);
  std::fill_n(of_singles, recurrent.singles, StateMove{StateMove::kPadding});
  *start = 0;
  for (const Span& span : plan.spans) {
    const int32_t first_row = row_of[span.first];
    if (is_tiled(span)) {
      int32_t from = span.state;
      for (const StateStop& stop : plan.stops_of(span)) {
        *of_run++ = {std::exchange(from, StateMove::kGoesOn), stop.slot};
        *++start = first_row - static_cast<int32_t>(recurrent.singles) + stop.tokens;
      }
      continue;
    }
    for (int32_t i = 0; i < span.count; ++i) of_singles[first_row + i] = {i == 0 ? span.state : StateMove::kGoesOn};
    for (const StateStop& stop : plan.stops_of(span)) of_singles[first_row + stop.tokens - 1].to = stop.slot;
  }
}

void StepInput::fill_group(const StepPlan& plan, int64_t group, std::span<const int32_t> row_of,
                           int32_t tile_rows) const {
  const PagedRows& own = rows[group];
  for (const Tensor& ids : {own.slots, own.tables}) std::fill_n(ids.as<int32_t>(), ids.cols, -1);
  QueryTile* tile = tiles[group];
  for (const Span& span : plan.spans) {
    const int32_t table = span.table_of(group, groups);
    for (int32_t i = 0; i < span.count; ++i) {
      const int32_t row = row_of[span.first + i];
      if (is_tiled(span) && i % tile_rows == 0)
        *tile++ = {row, std::min(tile_rows, span.count - i), span.position + i, table};
      own.tables.as<int32_t>()[row] = table;
      own.slots.as<int32_t>()[row] = slot_in(plan, table, span.position + i);
    }
  }
  // The longest first, so that the multiprocessors finish together.
  std::sort(tiles[group], tile, [](const QueryTile& a, const QueryTile& b) { return a.position > b.position; });
}

std::vector<int32_t> StepInput::fill(const StepPlan& plan, const Heads& heads) const {
  for (const Tensor& ids : {tokens, positions.within, positions.lengths}) std::fill_n(ids.as<int32_t>(), ids.cols, 0);
  for (const Tensor& ids : {slots, sample_rows}) std::fill_n(ids.as<int32_t>(), ids.cols, -1);

  std::vector<int32_t> row_of(plan.tokens.size());
  int32_t next_single = 0;
  auto next_tiled = static_cast<int32_t>(rows.front().singles);
  for (const Span& span : plan.spans) {
    int32_t& row = is_tiled(span) ? next_tiled : next_single;
    for (int32_t i = 0; i < span.count; ++i, ++row) {
      const int32_t position = span.position + i;
      row_of[span.first + i] = row;
      tokens.as<int32_t>()[row] = plan.tokens[span.first + i];
      positions.within.as<int32_t>()[row] = position;
      positions.lengths.as<int32_t>()[row] = std::max(span.least_length, position + 1);
      slots.as<int32_t>()[row] = slot_in(plan, span.table, position);
    }
  }
  for (int64_t group = 0; group < groups.count(); ++group)
    fill_group(plan, group, row_of, static_cast<int32_t>(rows_in_tile(heads)));
  if (state_rows) std::fill_n(state_rows.as<int32_t>(), state_rows.cols, -1);
  for (size_t token = 0; token < plan.state_rows.size(); ++token)
    state_rows.as<int32_t>()[row_of[token]] = plan.state_rows[token];
  if (recurrent.runs.starts != nullptr) fill_recurrence(plan, row_of);
  if (adapter_slots_ > 0) fill_adapters(plan, row_of);

  std::fill(std::ranges::copy(plan.samples, samples).out, samples + sample_rows.cols, SampleParams{});
  std::ranges::transform(plan.sample_tokens, sample_rows.as<int32_t>(), [&](int32_t token) { return row_of[token]; });
  std::ranges::copy(plan.page_lists, page_lists);
  std::ranges::copy(plan.frame_copies, std::ranges::copy(plan.copies, copies).out);
  return row_of;
}

void count_keys(const StepPlan& plan, int64_t window, PagedRows& rows) {
  for (const Span& span : plan.spans) {
    for (int64_t keys = span.position + 1; keys <= span.position + span.count; ++keys)
      (rows.tile_count > 0 && suits_tiles(span) ? rows.keys_of_tiles : rows.keys_of_singles) +=
          window > 0 ? std::min(keys, window) : keys;
  }
}

}  // namespace octavo
