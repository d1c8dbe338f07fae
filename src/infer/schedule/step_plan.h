#pragma once

// What passes between the scheduler and whatever runs the model.

#include <memory>
#include <span>
#include <vector>

#include "infer/schedule/cache_groups.h"
#include "ops/delta_net.h"
#include "ops/sample.h"

namespace octavo {

class Drafter;
class Guide;

constexpr int64_t kMostCandidates = 32;  ///< alternatives of one sample
constexpr int64_t kMostDraftTokens = 7;
/// Further rows are no longer nearly free, so with more requests each gets fewer draft tokens.
constexpr int64_t kMostRowsWithDrafts = 256;

enum class DraftSource : uint8_t { none, model, ngram };

/// The most that one step holds.
struct StepLimits {
  int64_t tokens = 0;
  int64_t sequences = 0;     ///< no more than `tokens`
  int64_t listed_pages = 0;  ///< over all its sequences, which may share them
  int64_t draft_tokens = 0;  ///< in one span
  int64_t adapter_slots = 0;
  bool drafts_ngrams = false;  ///< or else a model drafts
};

/// A recurrent state that a span leaves in a slot.
struct StateStop {
  int32_t tokens = 0;  ///< after so many of the span's
  int32_t slot = 0;
};

/// Tokens that continue one sequence.
struct Span {
  int32_t first = 0;  ///< in StepPlan::tokens
  int32_t count = 0;
  int32_t position = 0;
  int32_t table = 0;  ///< where the sequence's pages start in StepPlan::page_lists
  /// Its last so many tokens are draft tokens, each with a sample before it. A draft model has yet to fill them in.
  int32_t draft_tokens = 0;
  int32_t first_sample = 0;
  int32_t unread = -1;         ///< the token before it, if the draft model has yet to read that
  int32_t least_length = 0;    ///< that RoPE takes the sequence to have
  int32_t pages = 0;           ///< in that list
  int32_t first_windowed = 0;  ///< the page at which a windowed group's list starts
  int32_t adapter_slot = -1;
  int32_t adapter_rank = 0;
  Drafter* drafter = nullptr;        ///< its job's, if a draft model must read it too
  int32_t state = StateMove::kNone;  ///< the slot that a hybrid model goes on from
  int32_t first_stop = 0;            ///< in StepPlan::state_stops. They rise, and the last is at the span's end
  int32_t stops = 0;

  /// Where a group's frames would start in StepPlan::page_lists, if its list began at the sequence's first page.
  int32_t table_of(int64_t group, const CacheGroups& groups) const {
    if (groups.windowed == 0) return table;
    const int64_t shortened = std::max<int64_t>(group + 1 - groups.full, 0);
    return static_cast<int32_t>(table + (group + 1) * pages - shortened * first_windowed);
  }
};

/// A sample with biases or a grammar.
struct SteeredSample {
  int32_t sample = 0;
  std::span<const LogitBias> biases;  ///< which last until the step has its result
  std::shared_ptr<Guide> guide;       ///< null without a grammar
  int32_t drafted = 0;                ///< its span's draft tokens before it
};

/// One forward pass.
struct StepPlan {
  std::vector<PageCopy> copies;        ///< which come first
  std::vector<PageCopy> frame_copies;  ///< the same for their frames, where pages are not their own
  std::vector<int32_t> tokens;         ///< see PlaceTokens
  std::vector<Span> spans;
  std::vector<int32_t> page_lists;
  std::vector<SampleParams> samples;
  std::vector<int32_t> sample_tokens;  ///< for each sample, the token after which it chooses
  int32_t alternatives = 0;            ///< of all samples
  std::vector<SteeredSample> steered;  ///< in the order of the samples
  std::vector<int32_t> state_rows;     ///< for a draft head: each token's row among its states, or −1
  std::vector<StateStop> state_stops;

  bool empty() const { return tokens.empty(); }
  std::span<const StateStop> stops_of(const Span& span) const {
    return std::span(state_stops).subspan(span.first_stop, span.stops);
  }

  /// The new place of each token and each sample, or −1.
  struct Moves {
    std::vector<int32_t> tokens;
    std::vector<int32_t> samples;
  };
  /// Leaves each span so many of its draft tokens, and drops the others with the samples after them.
  Moves cut_drafts(std::span<const int32_t> kept);
};

/// Moves each item to its place among a plan's Moves.
template <class T>
void move_to_places(std::vector<T>& items, std::span<const int32_t> places) {
  size_t count = 0;
  for (size_t from = 0; from < places.size(); ++from) {
    if (places[from] >= 0) std::swap(items[count++], items[from]);
  }
  items.resize(count);
}

struct StepChoices {
  std::span<const Choice> chosen;
  std::span<const Choice> alternatives;
  std::span<const int32_t> tokens;  ///< the plan's, if it had draft tokens
};

}  // namespace octavo
