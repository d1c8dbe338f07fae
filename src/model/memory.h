#pragma once

#include <array>

#include "ops/backend.h"

namespace octavo {

enum class Use : uint8_t { weights, cast_weights, gradients, optimizer, activations, cache, scratch };

/// A job's device memory, by what it is for. The arenas start dry: build the job on them and run it once to make the
/// plan, then `commit`, and build it again.
class Memory {
 public:
  Arena& operator[](Use use) { return arenas_.at(static_cast<size_t>(use)); }

  /// Counts the plan of an engine, which will allocate it by itself once this is committed.
  void leave_room_for(const Memory& engine, const Backend& backend);

  int64_t total() const;
  /// Those that are not empty, by name.
  std::vector<std::pair<std::string_view, int64_t>> parts() const;
  /// "2.10 GiB: weights 512.00 MiB, ..."
  std::string describe() const;

  /// What the device could still give once this is committed.
  int64_t room_left(const Backend& backend) const;
  bool fits(const Backend& backend) const;
  /// Refuses a plan that the device has no room for. `remedy` says which flags would shrink it.
  void require_room(const Backend& backend, std::string_view remedy) const;

  /// Allocates what was planned, zeroed.
  void commit(Backend& backend);

 private:
  static constexpr size_t kUses = static_cast<size_t>(Use::scratch) + 1;

  std::array<Arena, kUses> arenas_;
  std::array<int64_t, kUses> committed_{};
  int64_t for_engine_ = 0;
  Buffer buffer_{nullptr, nullptr};

  int64_t size_of(size_t use) const { return buffer_ ? committed_.at(use) : arenas_.at(use).peak(); }
};

}  // namespace octavo
