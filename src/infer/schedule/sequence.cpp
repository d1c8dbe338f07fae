#include "infer/schedule/sequence.h"

#include <utility>

namespace octavo {

Sequence::Sequence(const Sequence& other)
    : tokens(other.tokens),
      pool_(other.pool_),
      pages_(other.pages_),
      cached_(other.cached_),
      published_(other.published_),
      empty_prefix_(other.empty_prefix_),
      prefix_(other.prefix_) {
  for (const int32_t page : pages_) pool_->hold(page);
}

void Sequence::reuse_published(int64_t limit) {
  for (; cached_ + kPageSize <= limit; cached_ += kPageSize) {
    const std::optional<PagePool::Found> found = pool_->find(prefix_, tokens_of(published_));
    if (!found) return;
    pool_->hold(found->page);
    pages_.push_back(found->page);
    prefix_ = found->prefix;
    ++published_;
  }
}

void Sequence::share_start(const Sequence& other, int64_t limit) {
  pages_.assign(other.pages_.begin(), other.pages_.begin() + limit / kPageSize);
  for (const int32_t page : pages_) pool_->hold(page);
  cached_ = std::ssize(pages_) * kPageSize;
}

std::optional<PageCopy> Sequence::extend(int64_t count) {
  std::optional<PageCopy> copy;
  if (ends_in_shared_page()) {
    copy = {pages_.back(), pool_->take(), static_cast<int32_t>(cached_ % kPageSize)};
    pool_->release(std::exchange(pages_.back(), copy->to));
  }
  cached_ += count;
  while (std::ssize(pages_) < pages_for(cached_)) pages_.push_back(pool_->take());
  return copy;
}

void Sequence::publish() {
  for (; (published_ + 1) * kPageSize <= std::min(cached_, std::ssize(tokens)); ++published_) {
    prefix_ = pool_->publish(prefix_, tokens_of(published_), pages_[published_]);
  }
}

void Sequence::rewind(int64_t cached) {
  // The last page first: it is of no use without those before it, so it should be the first to go.
  for (; std::ssize(pages_) > pages_for(cached); pages_.pop_back()) pool_->release(pages_.back());
  cached_ = cached;
  unknown = 0;
  draft_is_behind = false;
}

void Sequence::drop_pages() {
  rewind(0);
  published_ = 0;
  prefix_ = empty_prefix_;
}

}  // namespace octavo
