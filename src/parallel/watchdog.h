#pragma once

#include <mutex>
#include <thread>

#include "parallel/mpi/module.h"

namespace octavo {

/// A thread on each rank that ends the job, with one message, when any rank fails or hangs.
///
/// A frozen process is found by its silence, since each rank signals to the next several times a second. One that runs
/// but is stuck is found because no exchange starts any more. A failed collective is found by polling FaultProbe.
class Watchdog {
 public:
  static constexpr int64_t kUsualSeconds = 600;

  /// While one exists, it is no fault that nothing is exchanged.
  class Patience {
   public:
    Patience();
    ~Patience();
    Patience(const Patience&) = delete;
    Patience& operator=(const Patience&) = delete;
  };

  static void note_progress();
  static void set_limit(int64_t seconds);

  /// `ranks` serves nothing else.
  explicit Watchdog(std::unique_ptr<MpiGroup> ranks);

  /// The leader prints the first message that it gets, and this rank its own only if the leader is gone.
  [[noreturn]] void end_job(const std::string& message, int status);

 private:
  void watch(const std::stop_token& stop);
  [[noreturn]] void print_and_end(const std::string& message, int status);

  std::unique_ptr<MpiGroup> ranks_;
  std::mutex posting_;
  std::mutex ending_;
  std::jthread thread_;
};

}  // namespace octavo
