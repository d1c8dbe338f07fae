#pragma once

#include <functional>
#include <optional>
#include <string>

namespace octavo {

/// A collective may fail long after it was queued, and whoever waits for it then waits for ever. So a channel keeps one
/// of these, which another thread polls.
class FaultProbe {
 public:
  /// Gives a message if something has failed. It runs on the polling thread, and never once the probe is gone.
  using Check = std::function<std::optional<std::string>()>;

  explicit FaultProbe(Check check);
  ~FaultProbe();
  FaultProbe(const FaultProbe&) = delete;
  FaultProbe& operator=(const FaultProbe&) = delete;

  /// Asks every probe of this process.
  static std::optional<std::string> poll();

 private:
  Check check_;
};

}  // namespace octavo
