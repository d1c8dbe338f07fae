#include "infer/schedule/state_pool.h"

#include <numeric>
#include <utility>

#include "core/error.h"

namespace octavo {

StatePool::StatePool(int64_t slots) : entries_(slots), numbers_(slots) {
  std::iota(numbers_.begin(), numbers_.end(), 0);
  empty_.assign(numbers_.rbegin(), numbers_.rend());
}

void StatePool::close_plan() {
  kept_.clear();
  ++plan_;
}

StatePool::Slot StatePool::first_hold(int32_t index) {
  Slot slot(&numbers_[index], [this](const int32_t* number) { release(*number); });
  entries_[index].holders = slot;
  return slot;
}

void StatePool::release(int32_t index) {
  Entry& entry = entries_[index];
  if (entry.prefix == 0) return empty_.push_back(index);
  entry.place_in_unheld = unheld_.insert(unheld_.end(), index);
}

StatePool::Slot StatePool::take() {
  if (available() == 0) fail("the cache has no room left for a recurrent state");
  if (empty_.empty()) {
    snapshots_.erase(std::exchange(entries_[unheld_.front()].prefix, 0));
    empty_.push_back(unheld_.front());
    unheld_.pop_front();
  }
  const int32_t index = empty_.back();
  empty_.pop_back();
  return first_hold(index);
}

void StatePool::publish(PrefixId prefix, const Slot& slot) {
  if (!snapshots_.try_emplace(prefix, *slot).second) return;
  entries_[*slot].prefix = prefix;
  entries_[*slot].plan = plan_;
}

StatePool::Snapshot StatePool::snapshot_of(PrefixId prefix) const {
  const auto found = snapshots_.find(prefix);
  if (found == snapshots_.end()) return Snapshot::none;
  return entries_[found->second].plan == plan_ ? Snapshot::planned : Snapshot::ready;
}

StatePool::Slot StatePool::hold_snapshot(PrefixId prefix) {
  const int32_t index = snapshots_.at(prefix);
  if (Slot held = entries_[index].holders.lock()) return held;
  unheld_.erase(entries_[index].place_in_unheld);
  return first_hold(index);
}

}  // namespace octavo
