#pragma once

#include <csignal>

namespace octavo {

/// While one exists, Ctrl-C and SIGTERM ask the run to save and stop. Another Ctrl-C, a second later, ends it at once.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  /// The signal's number, or 0.
  static int received();

 private:
  struct sigaction previous_interrupt_ {};
  struct sigaction previous_terminate_ {};
};

}  // namespace octavo
