#pragma once

#include <array>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ops/paged.h"

namespace octavo {

/// Stands for the tokens of some whole pages at the start of a sequence. None is reused.
using PrefixId = uint64_t;

/// Each scope has its own, so no prefix of one continues in another. The pool's own ids never reach the top bit.
constexpr PrefixId empty_prefix(uint64_t scope) { return scope | uint64_t{1} << 63; }

/// Counts who holds each page of the cache. A full page that nobody holds keeps its contents, for a sequence that
/// starts alike, until it is the least recently used and its room is needed.
class PagePool {
 public:
  struct Found {
    int32_t page;
    PrefixId prefix;
  };

  explicit PagePool(int64_t pages);

  int64_t size() const { return std::ssize(pages_); }
  int64_t available() const { return std::ssize(empty_) + std::ssize(unheld_); }
  bool is_shared(int32_t page) const { return pages_[page].holders > 1; }

  /// One must be available.
  int32_t take();
  void hold(int32_t page);
  void release(int32_t page);

  /// The page that continues `before` with these tokens.
  std::optional<Found> find(PrefixId before, std::span<const int32_t> tokens) const;
  /// Makes a page findable, unless another already is, and returns the prefix that ends with it.
  PrefixId publish(PrefixId before, std::span<const int32_t> tokens, int32_t page);

 private:
  struct Key {
    PrefixId before = 0;
    std::array<int32_t, kPageSize> tokens{};

    static Key of(PrefixId before, std::span<const int32_t> tokens);
    bool operator==(const Key&) const = default;
  };

  struct Hash {
    size_t operator()(const Key& key) const;
  };

  struct Page {
    int32_t holders = 0;
    const Key* key = nullptr;  ///< if it is published
    std::list<int32_t>::iterator place_in_unheld;
  };

  std::vector<Page> pages_;
  std::vector<int32_t> empty_;
  std::list<int32_t> unheld_;  ///< and published; the least recently used first
  std::unordered_map<Key, Found, Hash> published_;
  PrefixId last_prefix_ = 0;
};

}  // namespace octavo
