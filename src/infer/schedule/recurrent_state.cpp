#include "infer/schedule/recurrent_state.h"

#include "core/error.h"

namespace octavo {

void RecurrentState::extend(std::span<const int64_t> snapshots, StepPlan& plan, Span& span) {
  if (!*pool_) return;
  span.state = slot_ ? *slot_ : StateMove::kNone;
  span.first_stop = static_cast<int32_t>(plan.state_stops.size());
  if (needs_slot()) pool_->keep_for_plan(std::exchange(slot_, pool_->take()));
  const auto stop = [&](int64_t tokens, const StatePool::Slot& slot) {
    plan.state_stops.push_back({static_cast<int32_t>(tokens), *slot});
    ++span.stops;
  };
  const int64_t known = span.count - span.draft_tokens;
  for (const int64_t length : snapshots) {
    if (length - span.position == known) {
      unpublished_[length] = slot_;
    } else if (pool_->spare() > 0) {
      stop(length - span.position, unpublished_[length] = pool_->take());
      pool_->keep_for_plan(unpublished_[length]);
    }
  }
  stop(known, slot_);
  for (int64_t tokens = known + 1; tokens <= span.count; ++tokens)
    stop(tokens, after_drafts_.emplace_back(pool_->take()));
}

void RecurrentState::publish(int64_t length, PrefixId prefix) {
  if (const auto kept = unpublished_.extract(length)) pool_->publish(prefix, kept.mapped());
}

void RecurrentState::drop_draft_tokens(int64_t count) {
  if (*pool_) after_drafts_.resize(after_drafts_.size() - count);
}

void RecurrentState::settle(int64_t rejected) {
  if (!*pool_) return;
  const int64_t accepted = std::ssize(after_drafts_) - rejected;
  if (accepted < 0) fail("a recurrent state cannot go back by {} tokens", rejected);
  if (accepted > 0) slot_ = after_drafts_[accepted - 1];
  after_drafts_.clear();
}

}  // namespace octavo
