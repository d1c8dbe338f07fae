#pragma once

#include <map>

#include "infer/schedule/state_pool.h"
#include "infer/schedule/step_plan.h"

namespace octavo {

/// The slots of one sequence. A state cannot be taken back by a token, so the sequence keeps one for each place to
/// which it may return. A copy shares the state, until either goes on. Without a pool of states it does nothing.
class RecurrentState {
 public:
  explicit RecurrentState(StatePool& pool) : pool_(&pool) {}

  /// Whether going on takes a slot.
  bool needs_slot() const { return *pool_ && !pool_->is_private(slot_); }

  void start_from(PrefixId snapshot) { slot_ = pool_->hold_snapshot(snapshot); }
  /// Says where the span's states go. It keeps one after each draft token and, while there are spare slots, one at each
  /// of the rising `snapshots`, which are lengths that the span reaches.
  void extend(std::span<const int64_t> snapshots, StepPlan& plan, Span& span);
  /// Offers the state at this length, if the latest span kept one, as that of the prefix.
  void publish(int64_t length, PrefixId prefix);
  /// Goes on from before the latest span's last so many draft tokens.
  void settle(int64_t rejected);
  /// Gives back the slots of the last so many, before their step runs.
  void drop_draft_tokens(int64_t count);
  void drop() { *this = RecurrentState(*pool_); }

 private:
  StatePool* pool_;
  StatePool::Slot slot_;  ///< after the cached tokens, less the draft tokens; null before the first
  std::vector<StatePool::Slot> after_drafts_;
  std::map<int64_t, StatePool::Slot> unpublished_;  ///< by length
};

}  // namespace octavo
