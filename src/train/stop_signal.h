#pragma once

#include <array>
#include <csignal>

namespace octavo {

/// While one exists, Ctrl-C, SIGTERM, SIGHUP and SIGUSR1 ask the run to save and stop. Another Ctrl-C, a second later,
/// ends it at once.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  /// The signal's number, or 0.
  static int received();
  /// Whether it came so long ago that a validation or a reward must give way. Schedulers give only so much time
  /// between their signal and a kill.
  static bool is_overdue();

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGUSR1};

  std::array<struct sigaction, kSignals.size()> previous_{};
};

}  // namespace octavo
