#include "infer/schedule/page_pool.h"

#include <numeric>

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

PagePool::PagePool(int64_t pages) : pages_(pages), empty_(pages) {
  std::iota(empty_.rbegin(), empty_.rend(), 0);
  published_.reserve(pages);
}

int32_t PagePool::take() {
  if (available() == 0) fail("the cache has no page left");
  if (empty_.empty()) {
    Page& oldest = pages_[unheld_.front()];
    published_.erase(published_.find(*oldest.key));
    oldest.key = nullptr;
    empty_.push_back(unheld_.front());
    unheld_.pop_front();
  }
  const int32_t page = empty_.back();
  empty_.pop_back();
  pages_[page].holders = 1;
  return page;
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ == 0) unheld_.erase(pages_[page].place_in_unheld);
}

void PagePool::release(int32_t page) {
  Page& entry = pages_[page];
  if (--entry.holders > 0) return;
  if (entry.key == nullptr) return empty_.push_back(page);
  entry.place_in_unheld = unheld_.insert(unheld_.end(), page);
}

std::optional<PagePool::Found> PagePool::find(PrefixId before, std::span<const int32_t> tokens) const {
  const auto found = published_.find(Key::of(before, tokens));
  return found == published_.end() ? std::nullopt : std::optional(found->second);
}

PrefixId PagePool::publish(PrefixId before, std::span<const int32_t> tokens, int32_t page) {
  // Beams share a page, and may know its start by different ids.
  if (const Key* known = pages_[page].key) return published_.at(*known).prefix;
  const auto [entry, is_new] = published_.try_emplace(Key::of(before, tokens), Found{page, ++last_prefix_});
  if (is_new) pages_[page].key = &entry->first;
  return entry->second.prefix;
}

}  // namespace octavo
