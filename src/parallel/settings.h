#pragma once

#include "parallel/mesh.h"
#include "parallel/watchdog.h"

namespace octavo {

constexpr int64_t kMostRanks = int64_t{1} << 20;

/// How a user asks for the ranks to be used.
struct LayoutSettings {
  std::optional<int64_t> ranks;  ///< to start on this machine, unless a launcher has
  int64_t tensor = 1;
  int64_t experts = 1;
  int64_t zero = 0;
  int64_t hang_seconds = Watchdog::kUsualSeconds;

  /// Refuses what the world's ranks cannot make.
  MeshShape shape() const;
};

}  // namespace octavo
