#include "train/step/device_batch.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/error.h"
#include "train/step/draft_states.h"

namespace octavo {
namespace {

/// Kernels' grids reach this far, and no GPU has the memory for it.
constexpr int64_t kMostTokens = int64_t{1} << 22;

/// Sorted on the host, the rows of an embedding's gradient can be summed on the device without atomics.
void sort_rows(std::span<const int32_t> ids, std::span<int32_t> order) {
  // A stable radix sort in two digits, which cover every id from the -1 of an unused row up.
  constexpr int kDigitBits = 12;
  const auto sort_by = [&](int shift, std::span<const int32_t> from, std::span<int32_t> to) {
    const auto digit = [&](int32_t row) { return (ids[row] + 1) >> shift & ((1 << kDigitBits) - 1); };
    std::array<int32_t, size_t{1} << kDigitBits> next{};
    for (const int32_t row : from) ++next[digit(row)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (const int32_t row : from) to[next[digit(row)]++] = row;
  };
  std::vector<int32_t> by_low_digit(ids.size());
  std::iota(order.begin(), order.end(), 0);
  sort_by(0, order, by_low_digit);
  sort_by(kDigitBits, by_low_digit, order);
}

}  // namespace

DeviceBatch::DeviceBatch(Arena& arena, const BatchShape& shape, const ModelConfig& config,
                         const Ranks& sequence_parallel)
    : shape_(shape),
      sequence_parallel_(sequence_parallel),
      vocabulary_(config.vocabulary),
      learned_positions_(config.learned_positions ? config.context : 0),
      is_draft_head_(config.is_draft_head()),
      words_(arena.vector(DType::i32, offset_of(Section::starts) + shape.documents + 3)) {
  if (shape.tokens > kMostTokens) {
    reject("a micro-batch of {} tokens is too large for memory (the limit is {}); lower --batch or --seq", shape.tokens,
           kMostTokens);
  }
}

int64_t DeviceBatch::offset_of(Section section) const {
  return static_cast<int64_t>(is_split() ? section : std::min(section, Section::learned_positions)) *
         padded(shape_.tokens);
}

void DeviceBatch::make_ids_local(std::span<int32_t> out) const {
  const auto section = [&](Section which) { return out.subspan(offset_of(which), shape_.tokens); };
  const auto share_of = [&](int64_t ids) {
    return static_cast<int32_t>(ceil_div(std::max<int64_t>(ids, 1), sequence_parallel_.size()));
  };
  const auto local = [&](int32_t id, int32_t share) {
    return id >= 0 && id / share == sequence_parallel_.rank() ? id % share : -1;
  };
  const int32_t words = share_of(vocabulary_);
  for (int64_t row = 0; row < shape_.tokens; ++row) {
    int32_t& target = section(Section::targets)[row];
    section(Section::owners)[row] = target / words;
    target = std::max(local(target, words), 0);
    section(Section::tokens)[row] = local(section(Section::tokens)[row], words);
    section(Section::learned_positions)[row] = local(section(Section::positions)[row], share_of(learned_positions_));
  }
}

void DeviceBatch::check(const Batch& batch) const {
  const int64_t size = std::ssize(batch.tokens);
  bool fits = size <= shape_.tokens && std::ssize(batch.lengths) <= shape_.documents &&
              std::ssize(batch.targets) == size && std::ssize(batch.weights) == size &&
              std::accumulate(batch.lengths.begin(), batch.lengths.end(), int64_t{0}) == size;
  for (size_t i = 0; i < batch.lengths.size(); ++i) {
    const int64_t shortest = shape_.equal_rows && i + 1 < batch.lengths.size() ? shape_.longest : 0;
    fits = fits && batch.lengths[i] >= shortest && batch.lengths[i] <= shape_.longest;
  }
  if (!fits) fail("a batch of {} tokens in {} documents does not fit the run's shape", size, batch.lengths.size());
  for (const std::vector<int32_t>* ids : {&batch.tokens, &batch.targets}) {
    for (const int32_t id : *ids) {
      if (id >= 0 && id < vocabulary_) continue;
      reject("token {} is beyond the model's vocabulary of {}; use the model's own tokenizer", id, vocabulary_);
    }
  }
}

int64_t DeviceBatch::pack(const Batch& batch, float weight_scale, std::span<int32_t> out, uint32_t dropout_key) const {
  check(batch);
  const auto section = [&](Section which) { return out.subspan(offset_of(which), shape_.tokens); };
  std::fill(out.begin(), out.end(), 0);
  out.back() = static_cast<int32_t>(dropout_key);
  std::fill_n(section(Section::tokens).begin(), shape_.tokens, -1);
  std::fill_n(section(Section::rows).begin(), shape_.tokens, -1);
  std::copy(batch.tokens.begin(), batch.tokens.end(), section(Section::tokens).begin());

  const std::span<int32_t> starts = out.subspan(offset_of(Section::starts), shape_.documents + 1);
  for (int64_t document = 0; document < shape_.documents; ++document) {
    const int32_t length = document < std::ssize(batch.lengths) ? batch.lengths[document] : 0;
    const std::span<int32_t> positions = section(Section::positions).subspan(starts[document], length);
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::fill(section(Section::lengths).subspan(starts[document], length), length);
    starts[document + 1] = starts[document] + length;
  }
  const auto [first_row, own_rows] = sequence_parallel_.share_of(shape_.tokens);
  out[out.size() - 2] = static_cast<int32_t>(std::clamp<int64_t>(starts.back() - first_row, 0, own_rows));

  int64_t count = 0;
  for (int32_t row = 0; row < std::ssize(batch.weights); ++row) {
    if (batch.weights[row] == 0) continue;
    section(Section::rows)[count] = row;
    section(Section::targets)[count] = batch.targets[row];
    section(Section::weights)[count] = static_cast<int32_t>(bits_of(batch.weights[row] * weight_scale));
    ++count;
  }
  if (is_draft_head_)
    DraftStates::choose_rows(batch.tokens, section(Section::positions), batch.weights, section(Section::state_rows));
  if (is_split()) make_ids_local(out);
  sort_rows(section(Section::tokens), section(Section::by_token));
  if (learned_positions_ > 0)
    sort_rows(section(is_split() ? Section::learned_positions : Section::positions), section(Section::by_position));
  return count;
}

DecoderInput DeviceBatch::input(float dropout) const {
  const auto* starts = static_cast<const int32_t*>(words_.at(0, offset_of(Section::starts)));
  return {.tokens = view_of(Section::tokens),
          .positions = {view_of(Section::positions), view_of(Section::lengths)},
          .learned_positions = view_of(is_split() ? Section::learned_positions : Section::positions),
          .documents = {shape_.documents, shape_.longest, shape_.equal_rows ? nullptr : starts},
          .by_token = view_of(Section::by_token),
          .by_position = view_of(Section::by_position),
          .dropout = {dropout, static_cast<const uint32_t*>(words_.at(0, words_.cols - 1))},
          .states = {.rows = is_draft_head_ ? view_of(Section::state_rows) : Tensor{}}};
}

Predictions DeviceBatch::predictions() const {
  Tensor weights = view_of(Section::weights);
  weights.dtype = DType::f32;
  return {view_of(Section::rows), view_of(Section::targets), weights, is_split() ? view_of(Section::owners) : Tensor{}};
}

Context DeviceBatch::narrow(const Context& context) const {
  const auto* last_start = static_cast<const int32_t*>(words_.at(0, offset_of(Section::starts) + shape_.documents));
  return context.with_live_rows(last_start, last_start + 1);
}

}  // namespace octavo
