#include "text/tokenizer/merge_learner.h"

#include "text/tokenizer/byte_level.h"

namespace octavo {
namespace {

constexpr int32_t kNone = Bpe::kNone;

/// Of equally frequent pairs, the one that comes first in the `tokenizers` library's order wins: bytes as they are
/// spelled, then merges by age. Both then learn the same vocabulary.
uint64_t tie_break(uint64_t key) {
  const auto place = [](int32_t id) { return id < 256 ? static_cast<int32_t>(character_of_byte(id)) : id + 256; };
  return ~pair_key(place(static_cast<int32_t>(key >> 32)), place(static_cast<int32_t>(key)));
}

}  // namespace

MergeLearner::MergeLearner(std::span<const CountedWord> words) : words_(words) {
  size_t total = 0;
  for (const CountedWord& word : words) total += word.text.size();
  symbols_.reserve(total);
  for (int32_t word = 0; word < std::ssize(words); ++word) {
    const auto first = static_cast<int32_t>(symbols_.size());
    for (const char byte : words[word].text) {
      const auto at = static_cast<int32_t>(symbols_.size());
      symbols_.push_back({static_cast<uint8_t>(byte), at == first ? kNone : at - 1, at + 1, word});
    }
    symbols_.back().next = kNone;
  }
  for (int32_t at = 0; at < std::ssize(symbols_); ++at) count_pair_at(at);
  queue_new_pairs();
}

std::optional<Merge> MergeLearner::merge_next(int32_t result) {
  const std::optional<uint64_t> key = take_best_pair();
  if (!key) return std::nullopt;
  const Merge merge{static_cast<int32_t>(*key >> 32), static_cast<int32_t>(*key), result};
  const std::vector<int32_t> positions = std::move(pairs_.at(*key).positions);
  for (const int32_t at : positions) merge_at(at, merge);
  queue_new_pairs();
  return merge;
}

void MergeLearner::count_pair_at(int32_t at) {
  if (at == kNone || symbols_[at].next == kNone) return;
  const Symbol& left = symbols_[at];
  const auto [entry, is_new] = pairs_.try_emplace(pair_key(left.id, symbols_[left.next].id));
  if (is_new) new_pairs_.push_back(entry->first);
  entry->second.count += words_[left.word].count;
  entry->second.positions.push_back(at);
}

void MergeLearner::uncount_pair_at(int32_t at) {
  if (at == kNone || symbols_[at].next == kNone) return;
  const Symbol& left = symbols_[at];
  const auto entry = pairs_.find(pair_key(left.id, symbols_[left.next].id));
  entry->second.count -= words_[left.word].count;
  if (entry->second.count == 0) pairs_.erase(entry);
}

void MergeLearner::merge_at(int32_t at, const Merge& merge) {
  Symbol& left = symbols_[at];
  if (left.id != merge.left || left.next == kNone || symbols_[left.next].id != merge.right) return;
  Symbol& right = symbols_[left.next];
  for (const int32_t position : {left.previous, at, left.next}) uncount_pair_at(position);
  left.id = merge.result;
  right.id = kNone;
  left.next = right.next;
  if (left.next != kNone) symbols_[left.next].previous = at;
  count_pair_at(left.previous);
  count_pair_at(at);
}

void MergeLearner::queue_new_pairs() {
  for (const uint64_t key : new_pairs_) {
    const auto entry = pairs_.find(key);
    if (entry != pairs_.end()) queue_.emplace(entry->second.count, tie_break(key), key);
  }
  new_pairs_.clear();
}

std::optional<uint64_t> MergeLearner::take_best_pair() {
  while (!queue_.empty()) {
    const auto [queued_count, tie, key] = queue_.top();
    queue_.pop();
    const auto entry = pairs_.find(key);
    if (entry == pairs_.end()) continue;
    if (entry->second.count == queued_count) return key;
    queue_.emplace(entry->second.count, tie, key);
  }
  return std::nullopt;
}

}  // namespace octavo
