#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <queue>

#include "core/error.h"
#include "core/log.h"

namespace octavo {
namespace {

/// One cache line. A new word takes its slot from the last, so the cache needs no eviction and never grows.
struct alignas(64) CachedWord {
  std::array<int32_t, 8> ids;
  uint32_t serial;
  uint8_t id_count;
  uint8_t length;
  std::array<char, 26> bytes;
};

CachedWord& slot_of(std::string_view word) {
  constexpr size_t kSlots = size_t{1} << 16;
  thread_local std::vector<CachedWord> cache(kSlots);
  return cache[std::hash<std::string_view>()(word) % kSlots];
}

uint32_t next_serial() {
  static std::atomic<uint32_t> last = 0;
  return ++last;
}

/// A node in the list of a word's symbols. One that was merged into its left neighbour has the id kNone.
struct Symbol {
  int32_t id;
  int32_t previous;
  int32_t next;
};

}  // namespace

Bpe::Bpe(Alphabet alphabet, std::vector<Merge> merges, WholeWords whole_words)
    : alphabet_(std::move(alphabet)),
      whole_words_(std::move(whole_words)),
      merges_(std::move(merges)),
      serial_(next_serial()) {
  ranks_.reserve(merges_.size());
  int32_t rank = 0;
  for (const Merge& merge : merges_) ranks_[pair_key(merge.left, merge.right)] = rank++;
}

const CharacterAlphabet* Bpe::divisible() const {
  return whole_words_.empty() ? std::get_if<CharacterAlphabet>(&alphabet_) : nullptr;
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  const CharacterAlphabet* characters = divisible();
  if (characters == nullptr) return encode_part(word, ids);
  // Here a word may be a whole text. Its parts are about as long as real words, so the cache holds them.
  while (!word.empty()) {
    const size_t length = characters->first_part(word);
    encode_part(word.substr(0, length), ids);
    word.remove_prefix(length);
  }
}

bool Bpe::may_join(char32_t left, char32_t right) const {
  const CharacterAlphabet* characters = divisible();
  return characters == nullptr || characters->may_join(left, right);
}

void Bpe::append_symbols(std::string_view word, std::vector<int32_t>& ids) const {
  if (const auto* characters = std::get_if<CharacterAlphabet>(&alphabet_)) return characters->append_symbols(word, ids);
  const auto& byte_ids = std::get<ByteIds>(alphabet_);
  for (const char byte : word) {
    if (const int32_t id = byte_ids[static_cast<uint8_t>(byte)]; id != kNone) ids.push_back(id);
  }
}

void Bpe::encode_part(std::string_view word, std::vector<int32_t>& ids) const {
  if (word.size() > sizeof(CachedWord::bytes)) return merge(word, ids);
  CachedWord& slot = slot_of(word);
  if (slot.serial == serial_ && std::string_view(slot.bytes.data(), slot.length) == word) {
    for (size_t i = 0; i < slot.id_count; ++i) ids.push_back(slot.ids[i]);
    return;
  }
  const size_t first = ids.size();
  merge(word, ids);
  const size_t count = ids.size() - first;
  if (count > slot.ids.size()) return;
  slot.serial = serial_;
  slot.id_count = static_cast<uint8_t>(count);
  slot.length = static_cast<uint8_t>(word.size());
  std::copy_n(ids.data() + first, count, slot.ids.begin());
  std::ranges::copy(word, slot.bytes.begin());
}

int32_t Bpe::rank_of(int32_t left, int32_t right) const {
  const auto found = ranks_.find(pair_key(left, right));
  return found == ranks_.end() ? kNone : found->second;
}

void Bpe::merge(std::string_view word, std::vector<int32_t>& ids) const {
  if (word.size() > INT32_MAX) {
    reject("the text has a word of {}, and the limit is 2 GiB; break it up", format_bytes(std::ssize(word)));
  }
  if (!whole_words_.empty()) {
    const auto found = whole_words_.find(std::string(word));
    if (found != whole_words_.end()) return ids.push_back(found->second);
  }
  const size_t first = ids.size();
  append_symbols(word, ids);
  std::vector<Symbol> symbols(ids.size() - first);
  for (int32_t at = 0; at < std::ssize(symbols); ++at) symbols[at] = {ids[first + at], at - 1, at + 1};
  ids.resize(first);
  if (symbols.empty()) return;
  symbols.back().next = kNone;

  const auto rank_at = [&](int32_t at) {
    if (at == kNone || symbols[at].next == kNone) return kNone;
    return rank_of(symbols[at].id, symbols[symbols[at].next].id);
  };
  // Holds (rank, position), so that the best merge comes first, and the leftmost of equals.
  std::vector<uint64_t> storage;
  storage.reserve(symbols.size());
  std::priority_queue queue(std::greater<>(), std::move(storage));
  const auto offer = [&](int32_t at) {
    if (const int32_t rank = rank_at(at); rank != kNone) queue.push(pair_key(rank, at));
  };
  for (int32_t at = 0; at < std::ssize(symbols); ++at) offer(at);

  while (!queue.empty()) {
    const int32_t result = merges_[queue.top() >> 32].result;
    const auto at = static_cast<int32_t>(queue.top());
    queue.pop();
    // An earlier merge may have taken either symbol.
    if (const int32_t rank = rank_at(at); rank == kNone || merges_[rank].result != result) continue;
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.next];
    left.id = result;
    right.id = kNone;
    left.next = right.next;
    if (left.next != kNone) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  for (int32_t at = 0; at != kNone; at = symbols[at].next) ids.push_back(symbols[at].id);
}

}  // namespace octavo
