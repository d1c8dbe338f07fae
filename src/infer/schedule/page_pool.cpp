#include "infer/schedule/page_pool.h"

#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/random.h"

namespace octavo {

PagePool::Key PagePool::Key::of(PrefixId before, std::span<const int32_t> tokens) {
  Key key{before};
  std::ranges::copy(tokens, key.tokens.begin());
  return key;
}

size_t PagePool::Hash::operator()(const Key& key) const {
  uint64_t hash = key.before;
  for (const int32_t token : key.tokens) hash = random_bits(hash, token);
  return hash;
}

PagePool::PagePool(const RequestLimits& limits)
    : groups_(limits.groups),
      pages_(limits.all_pages()),
      frames_(pages_.size() * groups_.count()),
      empty_pages_(pages_.size()),
      free_frames_(limits.frames()),
      states_(limits.state_slots) {
  std::iota(empty_pages_.rbegin(), empty_pages_.rend(), 0);
  std::iota(free_frames_.rbegin(), free_frames_.rend(), 0);
  published_.reserve(pages_.size());
}

int64_t PagePool::available() const {
  const int64_t frames = std::ssize(free_frames_) + unheld_counts_[full_part] * groups_.full +
                         unheld_counts_[windowed_part] * groups_.windowed;
  return std::min(frames, (std::ssize(empty_pages_) + unheld_counts_[full_part]) * groups_.count());
}

std::span<int32_t> PagePool::frames_of(int32_t page, PartIndex index) {
  const std::span<int32_t> all = std::span(frames_).subspan(page * groups_.count(), groups_.count());
  return index == full_part ? all.first(groups_.full) : all.last(groups_.windowed);
}

int32_t PagePool::take() {
  if (available() < groups_.count()) fail("the cache has no page left");
  while (empty_pages_.empty() || std::ssize(free_frames_) < groups_.count()) {
    const auto [oldest, index] = unheld_.front();
    if (index == full_part) {
      withdraw(oldest);
    } else {
      remove_from_unheld(oldest, index);
      free_part(oldest, index);
    }
  }
  const int32_t page = empty_pages_.back();
  empty_pages_.pop_back();
  pages_[page].parts[full_part] = {1, true};
  if (groups_.windowed > 0) pages_[page].parts[windowed_part] = {1, true};
  std::copy(free_frames_.end() - groups_.count(), free_frames_.end(), &frames_[page * groups_.count()]);
  free_frames_.resize(free_frames_.size() - groups_.count());
  return page;
}

void PagePool::hold(int32_t page, bool in_window) {
  hold_part(page, full_part);
  if (in_window && groups_.windowed > 0) hold_part(page, windowed_part);
}

void PagePool::leave_window(int32_t page) {
  if (groups_.windowed > 0) release_part(page, windowed_part);
}

void PagePool::release(int32_t page, bool in_window) {
  if (in_window) leave_window(page);
  release_part(page, full_part);
}

void PagePool::hold_part(int32_t page, PartIndex index) {
  if (pages_[page].parts.at(index).holders++ == 0) remove_from_unheld(page, index);
}

void PagePool::release_part(int32_t page, PartIndex index) {
  Part& part = pages_[page].parts.at(index);
  if (--part.holders > 0) return;
  if (pages_[page].key == nullptr) return free_part(page, index);
  part.place_in_unheld = unheld_.emplace(unheld_.end(), page, index);
  ++unheld_counts_.at(index);
}

void PagePool::remove_from_unheld(int32_t page, PartIndex index) {
  unheld_.erase(pages_[page].parts.at(index).place_in_unheld);
  --unheld_counts_.at(index);
}

void PagePool::free_part(int32_t page, PartIndex index) {
  std::ranges::copy(frames_of(page, index), std::back_inserter(free_frames_));
  pages_[page].parts.at(index).has_frames = false;
  if (index == full_part) empty_pages_.push_back(page);
}

void PagePool::withdraw(int32_t page) {
  published_.erase(published_.find(*std::exchange(pages_[page].key, nullptr)));
  for (const PartIndex index : {windowed_part, full_part}) {
    const Part& part = pages_[page].parts.at(index);
    if (!part.has_frames || part.holders > 0) continue;
    remove_from_unheld(page, index);
    free_part(page, index);
  }
}

std::optional<PagePool::Found> PagePool::find(PrefixId before, std::span<const int32_t> tokens) const {
  const auto found = published_.find(Key::of(before, tokens));
  return found == published_.end() ? std::nullopt : std::optional(found->second);
}

PrefixId PagePool::publish(PrefixId before, std::span<const int32_t> tokens, int32_t page) {
  // Beams share a page, and may know its start by different ids.
  if (const Key* known = pages_[page].key) return published_.at(*known).prefix;
  const Key key = Key::of(before, tokens);
  Found own{page, ++last_prefix_};
  if (const auto other = published_.find(key); other != published_.end() && !is_whole(other->second.page)) {
    own.prefix = other->second.prefix;  // which later pages continue
    withdraw(other->second.page);
  }
  const auto [entry, is_new] = published_.try_emplace(key, own);
  if (is_new) pages_[page].key = &entry->first;
  return entry->second.prefix;
}

}  // namespace octavo
