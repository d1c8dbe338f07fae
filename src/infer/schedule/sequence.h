#pragma once

#include "infer/schedule/page_pool.h"
#include "infer/schedule/step_plan.h"

namespace octavo {

/// A run of tokens, and the pages that it holds for their keys and values.
class Sequence {
 public:
  /// It reuses the pages of its own `scope` alone.
  Sequence(PagePool& pool, std::vector<int32_t> first_tokens, uint64_t scope)
      : tokens(std::move(first_tokens)), pool_(&pool), empty_prefix_(empty_prefix(scope)) {}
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
  /// whole.
  void reuse_published(int64_t limit);
  /// With no pages yet: shares the whole pages among another's first `limit` tokens.
  void share_start(const Sequence& other, int64_t limit);

  /// Whether going on means writing to a page that others hold.
  bool ends_in_shared_page() const { return cached_ % kPageSize != 0 && pool_->is_shared(pages_.back()); }
  /// Gives back the frames that its next tokens cannot see.
  void slide_window();
  /// Makes room for `count` more tokens, and counts them as cached. Adds to the plan any copy that must come first, and
  /// the lists that the span names.
  void extend(int64_t count, StepPlan& plan, Span& span);
  /// Offers its full pages to later sequences.
  void publish();
  /// Forgets all but the first so many cached tokens, which must include the published ones.
  void rewind(int64_t cached);
  void drop_pages();
  /// Drops them, and goes on in another scope.
  void move_to_scope(uint64_t scope);

 private:
  void hold_pages();
  std::span<const int32_t> tokens_of(int64_t page) const {
    return std::span(tokens).subspan(page * kPageSize, kPageSize);
  }

  PagePool* pool_;
  std::vector<int32_t> pages_;
  int64_t first_windowed_ = 0;
  int64_t cached_ = 0;
  int64_t published_ = 0;  ///< pages
  PrefixId empty_prefix_;
  PrefixId prefix_ = empty_prefix_;  ///< of the published pages
};

}  // namespace octavo
