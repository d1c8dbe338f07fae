#include "infer/schedule/sequence.h"

#include <utility>

namespace octavo {

Sequence::Sequence(const Sequence& other)
    : tokens(other.tokens),
      pool_(other.pool_),
      state_(other.state_),
      pages_(other.pages_),
      first_windowed_(other.first_windowed_),
      cached_(other.cached_),
      published_(other.published_),
      empty_prefix_(other.empty_prefix_),
      prefix_(other.prefix_) {
  hold_pages();
}

void Sequence::hold_pages() {
  for (int64_t index = 0; index < std::ssize(pages_); ++index) pool_->hold(pages_[index], index >= first_windowed_);
}

void Sequence::reuse_published(int64_t limit) {
  int64_t first_whole = 0;  // of the last run of such pages
  int64_t planned = 0;
  StatePool& states = pool_->states();
  for (PrefixId prefix = prefix_; (std::ssize(pages_) + 1) * kPageSize <= limit;) {
    const std::optional<PagePool::Found> found = pool_->find(prefix, tokens_of(std::ssize(pages_)));
    if (!found) break;
    pages_.push_back(found->page);
    prefix = found->prefix;
    if (!pool_->is_whole(found->page)) first_whole = std::ssize(pages_);
    if (first_whole > pool_->groups().first_page_kept(std::ssize(pages_) * kPageSize)) continue;
    const StatePool::Snapshot snapshot = states ? states.snapshot_of(prefix) : StatePool::Snapshot::ready;
    if (snapshot == StatePool::Snapshot::planned) planned = std::ssize(pages_);
    if (snapshot != StatePool::Snapshot::ready) continue;
    published_ = std::ssize(pages_);
    prefix_ = prefix;
  }
  matched_ = std::ssize(pages_) * kPageSize;
  nearly_reused_ = std::max<int64_t>(planned - published_, 0) * kPageSize;
  if (states && published_ > 0) state_.start_from(prefix_);
  pages_.resize(published_);
  cached_ = published_ * kPageSize;
  first_windowed_ = pool_->groups().first_page_kept(cached_);
  hold_pages();
}

void Sequence::share_start(const Sequence& other, int64_t limit) {
  pages_.assign(other.pages_.begin(), other.pages_.begin() + limit / kPageSize);
  first_windowed_ = std::min(other.first_windowed_, std::ssize(pages_));
  cached_ = std::ssize(pages_) * kPageSize;
  if (cached_ > 0) state_ = other.state_;
  hold_pages();
}

void Sequence::slide_window() {
  for (; first_windowed_ < pool_->groups().first_page_kept(cached_); ++first_windowed_)
    pool_->leave_window(pages_[first_windowed_]);
}

void Sequence::extend(int64_t count, std::span<const int64_t> snapshots, StepPlan& plan, Span& span) {
  state_.extend(snapshots, plan, span);
  const CacheGroups& groups = pool_->groups();
  if (ends_in_shared_page()) {
    const PageCopy copy =
        plan.copies.emplace_back(PageCopy{pages_.back(), pool_->take(), static_cast<int32_t>(cached_ % kPageSize)});
    for (int64_t group = 0; groups.windowed > 0 && group < groups.count(); ++group)
      plan.frame_copies.push_back({pool_->frame_of(copy.from, group), pool_->frame_of(copy.to, group), copy.places});
    pool_->release(std::exchange(pages_.back(), copy.to), true);
  }
  cached_ += count;
  while (std::ssize(pages_) < pages_for(cached_)) pages_.push_back(pool_->take());

  span.table = static_cast<int32_t>(plan.page_lists.size());
  span.pages = static_cast<int32_t>(pages_.size());
  span.first_windowed = static_cast<int32_t>(first_windowed_);
  plan.page_lists.insert(plan.page_lists.end(), pages_.begin(), pages_.end());
  for (int64_t group = 0; groups.windowed > 0 && group < groups.count(); ++group) {
    for (const int32_t page : std::span(pages_).subspan(group < groups.full ? 0 : first_windowed_))
      plan.page_lists.push_back(pool_->frame_of(page, group));
  }
}

void Sequence::publish() {
  for (; (published_ + 1) * kPageSize <= std::min(cached_, std::ssize(tokens)); ++published_) {
    prefix_ = pool_->publish(prefix_, tokens_of(published_), pages_[published_]);
    state_.publish((published_ + 1) * kPageSize, prefix_);
  }
}

void Sequence::drop_draft_tokens(int64_t count) {
  state_.drop_draft_tokens(count);
  keep_pages(cached_ - count);
  unknown -= count;
}

void Sequence::rewind(int64_t cached) {
  state_.settle(cached_ - cached);
  keep_pages(cached);
  forget_step();
}

void Sequence::forget_step() {
  unknown = 0;
  draft_is_behind = false;
}

void Sequence::keep_pages(int64_t cached) {
  // The last page first: it is of no use without those before it, so it should be the first to go.
  for (; std::ssize(pages_) > pages_for(cached); pages_.pop_back())
    pool_->release(pages_.back(), std::ssize(pages_) > first_windowed_);
  cached_ = cached;
}

void Sequence::drop_pages() {
  keep_pages(0);
  forget_step();
  state_.drop();
  published_ = first_windowed_ = matched_ = nearly_reused_ = 0;
  prefix_ = empty_prefix_;
}

void Sequence::move_to_scope(uint64_t scope) {
  empty_prefix_ = empty_prefix(scope);
  drop_pages();
}

}  // namespace octavo
