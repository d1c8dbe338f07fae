#include "translate/ngrams.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using Key = __uint128_t;

constexpr size_t kKeyBits = 128;
constexpr size_t kFewKeys = 192;

/// A radix sort from the highest byte that differs, so that all but its first passes stay in the cache.
void sort_keys(std::span<Key> keys, std::span<Key> spare) {
  if (keys.size() <= kFewKeys) return std::sort(keys.begin(), keys.end());
  Key differing = 0;
  for (const Key key : keys) differing |= key ^ keys.front();
  if (differing == 0) return;
  size_t shift = 0;
  while (differing >> shift > UINT8_MAX) ++shift;
  std::array<size_t, 256> ends{};
  for (const Key key : keys) ++ends[static_cast<uint8_t>(key >> shift)];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), size_t{0});
  for (const Key key : keys) spare[ends[static_cast<uint8_t>(key >> shift)]++] = key;
  std::ranges::copy(spare.first(keys.size()), keys.begin());
  size_t begin = 0;
  for (const size_t end : ends) {
    sort_keys(keys.subspan(begin, end - begin), spare);
    begin = end;
  }
}

/// Removes the keys up to those that begin with `ngram`, and returns the number of those.
int64_t take_through(std::span<const Key>& keys, Key ngram, size_t shift) {
  int64_t count = 0;
  for (; !keys.empty() && keys.front() >> shift <= ngram; keys = keys.subspan(1)) {
    count += keys.front() >> shift == ngram ? 1 : 0;
  }
  return count;
}

}  // namespace

std::u32string visible_characters(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    if (const char32_t character = take_character(text); !is_python_space(character)) characters += character;
  }
  return characters;
}

Ngrams::Ngrams(std::u32string_view units, size_t orders) : orders_(orders), keys_(units.size()) {
  const size_t bits = kKeyBits / orders;
  Key key = 0;
  for (size_t at = units.size(); at-- > 0;)
    keys_[at] = key = (Key{units[at]} + 1) << (bits * (orders - 1)) | key >> bits;
  std::vector<Key> spare(keys_.size() > kFewKeys ? keys_.size() : 0);
  sort_keys(keys_, spare);
}

int64_t Ngrams::count(size_t order) const {
  return std::max<int64_t>(0, std::ssize(keys_) + 1 - static_cast<int64_t>(order));
}

int64_t Ngrams::count_shared(std::span<const Ngrams> references, size_t order) const {
  const size_t bits = kKeyBits / orders_;
  const size_t shift = bits * (orders_ - order);
  std::vector<std::span<const Key>> others;
  for (const Ngrams& reference : references) others.emplace_back(reference.keys_);
  int64_t shared = 0;
  for (std::span<const Key> own = keys_; !own.empty();) {
    const Key ngram = own.front() >> shift;
    const int64_t count = take_through(own, ngram, shift);
    if ((ngram & ((Key{1} << bits) - 1)) == 0) continue;  // the text ends before it does
    int64_t most = 0;
    for (std::span<const Key>& other : others) most = std::max(most, take_through(other, ngram, shift));
    shared += std::min(count, most);
  }
  return shared;
}

}  // namespace octavo
