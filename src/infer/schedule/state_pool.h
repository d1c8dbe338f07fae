#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

namespace octavo {

/// Stands for the tokens of some whole pages at the start of a sequence. None is reused.
using PrefixId = uint64_t;

/// Hands out the slots that hold a hybrid model's recurrent states. A *snapshot* is a slot that is published as the
/// state after a prefix. Nothing writes it, and it stays until it is the least recently used and its room is needed.
class StatePool {
 public:
  /// Holds a slot, whose number it points to, for as long as a copy of it lives. None may outlive the pool.
  using Slot = std::shared_ptr<const int32_t>;

  explicit StatePool(int64_t slots);
  StatePool(const StatePool&) = delete;
  StatePool& operator=(const StatePool&) = delete;

  /// False for a model without recurrent layers.
  explicit operator bool() const { return !entries_.empty(); }
  int64_t available() const { return std::ssize(empty_) + std::ssize(unheld_); }
  /// What snapshots and draft tokens may take.
  int64_t spare() const { return std::max<int64_t>(available() - promised_, 0); }

  /// Starts the planning of a step, in which running sequences will need so many more slots.
  void open_plan(int64_t promised) { promised_ = promised; }
  /// A step's sequences run at once, so a slot that one has used must not pass to another before the next.
  void keep_for_plan(Slot slot) { kept_.push_back(std::move(slot)); }
  void close_plan();

  /// One must be available.
  Slot take();
  /// Whether its holder may write it.
  bool is_private(const Slot& slot) const { return slot && slot.use_count() == 1 && entries_[*slot].prefix == 0; }

  /// Does nothing if the prefix has a snapshot already.
  void publish(PrefixId prefix, const Slot& slot);
  enum class Snapshot : uint8_t { none, planned, ready };
  /// One that the step being planned will write can be read only by the next.
  Snapshot snapshot_of(PrefixId prefix) const;
  /// Of a prefix that has one.
  Slot hold_snapshot(PrefixId prefix);

 private:
  struct Entry {
    std::weak_ptr<const int32_t> holders;
    PrefixId prefix = 0;  ///< if it is a snapshot
    int64_t plan = 0;     ///< that published it
    std::list<int32_t>::iterator place_in_unheld;
  };

  Slot first_hold(int32_t index);
  void release(int32_t index);

  std::vector<Entry> entries_;
  std::vector<int32_t> numbers_;  ///< which the holders point to
  std::vector<int32_t> empty_;
  std::list<int32_t> unheld_;  ///< snapshots, the least recently used first
  std::unordered_map<PrefixId, int32_t> snapshots_;
  int64_t plan_ = 0;
  int64_t promised_ = 0;
  std::vector<Slot> kept_;
};

}  // namespace octavo
