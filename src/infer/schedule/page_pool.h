#pragma once

#include <array>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "infer/schedule/request.h"
#include "infer/schedule/state_pool.h"

namespace octavo {

/// Each scope has its own, so no prefix of one continues in another. The pool's own ids never reach the top bit.
constexpr PrefixId empty_prefix(uint64_t scope) { return scope | uint64_t{1} << 63; }

/// Counts who holds each page of the cache, and who has it in its window; see CacheGroups. A full page that nobody
/// holds keeps its contents, for a sequence that starts alike, until it is the least recently used and its room is
/// needed. So do the frames of a page that is in no window.
class PagePool {
 public:
  struct Found {
    int32_t page;
    PrefixId prefix;
  };

  explicit PagePool(const RequestLimits& limits);

  const CacheGroups& groups() const { return groups_; }
  /// The rest of a hybrid model's cache.
  StatePool& states() { return states_; }
  /// In frames.
  int64_t available() const;
  bool is_shared(int32_t page) const { return pages_[page].parts[full_part].holders > 1; }
  /// Whether it still has its frames in all groups.
  bool is_whole(int32_t page) const { return groups_.windowed == 0 || pages_[page].parts[windowed_part].has_frames; }
  int32_t frame_of(int32_t page, int64_t group) const { return frames_[page * groups_.count() + group]; }

  /// Its frames must be available. It is in the taker's window.
  int32_t take();
  /// Only a whole page can enter a window.
  void hold(int32_t page, bool in_window);
  void leave_window(int32_t page);
  void release(int32_t page, bool in_window);

  /// The page that continues `before` with these tokens.
  std::optional<Found> find(PrefixId before, std::span<const int32_t> tokens) const;
  /// Makes a page findable, unless another is that has all its frames, and returns the prefix that ends with it.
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

  /// A page's frames in the full groups, or in the windowed ones. The page lasts as long as the first.
  enum PartIndex : uint8_t { full_part, windowed_part };
  using Unheld = std::list<std::pair<int32_t, PartIndex>>;

  struct Part {
    int32_t holders = 0;
    bool has_frames = false;
    Unheld::iterator place_in_unheld;
  };

  struct Page {
    std::array<Part, 2> parts;
    const Key* key = nullptr;  ///< if it is published
  };

  std::span<int32_t> frames_of(int32_t page, PartIndex index);
  void hold_part(int32_t page, PartIndex index);
  void release_part(int32_t page, PartIndex index);
  void free_part(int32_t page, PartIndex index);
  /// Frees the parts that nobody holds, and no longer finds the page.
  void withdraw(int32_t page);
  void remove_from_unheld(int32_t page, PartIndex index);

  CacheGroups groups_;
  std::vector<Page> pages_;
  std::vector<int32_t> frames_;  ///< [pages, groups]
  std::vector<int32_t> empty_pages_;
  std::vector<int32_t> free_frames_;
  Unheld unheld_;  ///< and published; the least recently used first
  std::array<int64_t, 2> unheld_counts_{};
  std::unordered_map<Key, Found, Hash> published_;
  PrefixId last_prefix_ = 0;
  StatePool states_;
};

}  // namespace octavo
