#pragma once

#include "infer/schedule/page_pool.h"
#include "infer/schedule/recurrent_state.h"

namespace octavo {

/// A run of tokens, and the pages that it holds for their keys and values, and in a hybrid model its recurrent state.
class Sequence {
 public:
  /// It reuses the pages of its own `scope` alone.
  Sequence(PagePool& pool, std::vector<int32_t> first_tokens, uint64_t scope)
      : tokens(std::move(first_tokens)), pool_(&pool), state_(pool.states()), empty_prefix_(empty_prefix(scope)) {}
  /// Shares the pages.
  Sequence(const Sequence& other);
  Sequence(Sequence&&) = default;
  Sequence& operator=(const Sequence&) = delete;
  Sequence& operator=(Sequence&&) = delete;
  ~Sequence() { drop_pages(); }

  std::vector<int32_t> tokens;
  int64_t unknown = 0;           ///< further tokens, which the device has yet to report
  int32_t last_sample = 0;       ///< where the latest of them is among its step's samples
  bool draft_is_behind = false;  ///< a draft model has proposed the last cached token, and not read it

  int64_t length() const { return std::ssize(tokens) + unknown; }
  /// The tokens that the steps planned so far will have read.
  int64_t cached() const { return cached_; }
  const std::vector<int32_t>& pages() const { return pages_; }
  /// Its pages from this one on are in its window.
  int64_t first_windowed() const { return first_windowed_; }

  /// With no pages yet: takes the published ones that match, for at most `limit` tokens, up to where its window is
  /// whole and its recurrent state has a snapshot.
  void reuse_published(int64_t limit);
  /// The tokens that those pages matched, with a snapshot or without: there it parts from earlier sequences.
  int64_t matched() const { return matched_; }
  /// How many more of them it could have reused once the step being planned has run.
  int64_t nearly_reused() const { return nearly_reused_; }
  /// With no pages yet: shares the whole pages among another's first `limit` tokens. In a hybrid model the other
  /// must be just at the end of those.
  void share_start(const Sequence& other, int64_t limit);

  /// Whether going on means writing to a page that others hold.
  bool ends_in_shared_page() const { return cached_ % kPageSize != 0 && pool_->is_shared(pages_.back()); }
  bool needs_state_slot() const { return state_.needs_slot(); }
  /// Gives back the frames that its next tokens cannot see.
  void slide_window();
  /// Makes room for `count` more tokens, and counts them as cached. Adds to the plan any copy that must come first, and
  /// the lists that the span names. See RecurrentState for the `snapshots`.
  void extend(int64_t count, std::span<const int64_t> snapshots, StepPlan& plan, Span& span);
  /// Offers its full pages and its snapshots to later sequences.
  void publish();
  /// Forgets all but the first so many cached tokens, which must include the published ones. A hybrid model
  /// can forget only draft tokens.
  void rewind(int64_t cached);
  /// Takes back the last so many, and their samples, before their step runs.
  void drop_draft_tokens(int64_t count);
  /// Once the fate of all its draft tokens is known.
  void settle_drafts() { state_.settle(0); }
  void drop_pages();
  /// Drops them, and goes on in another scope.
  void move_to_scope(uint64_t scope);

 private:
  void hold_pages();
  void keep_pages(int64_t cached);
  void forget_step();
  std::span<const int32_t> tokens_of(int64_t page) const {
    return std::span(tokens).subspan(page * kPageSize, kPageSize);
  }

  PagePool* pool_;
  RecurrentState state_;
  int64_t matched_ = 0;
  int64_t nearly_reused_ = 0;
  std::vector<int32_t> pages_;
  int64_t first_windowed_ = 0;
  int64_t cached_ = 0;
  int64_t published_ = 0;  ///< pages
  PrefixId empty_prefix_;
  PrefixId prefix_ = empty_prefix_;  ///< of the published pages
};

}  // namespace octavo
