#include "train/stop_signal.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <ctime>
#include <string_view>

#include "parallel/world.h"

namespace octavo {
namespace {

std::atomic<int> in_force;
std::atomic<bool> gives_notice;
std::atomic<int> first_signal;
std::atomic<int64_t> first_time;  ///< in milliseconds

int64_t milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

void on_signal(int number) {
  if (first_signal != 0) {
    // A repeat at once comes from a wrapper that passes on what we already have.
    if (number == SIGINT && milliseconds() - first_time > 1000) _exit(128 + SIGINT);
    return;
  }
  first_time = milliseconds();
  first_signal = number;
  if (!gives_notice) return;
  const std::string_view notice = number == SIGINT
                                      ? "\nSaving before stopping. Press Ctrl-C again to stop without saving.\n"
                                      : "\nSaving before stopping.\n";
  const int interrupted_error = errno;
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, notice.data(), notice.size());
  errno = interrupted_error;
}

}  // namespace

StopSignal::StopSignal() {
  if (in_force++ == 0) first_signal = 0;
  gives_notice = world().leads();
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous_[i]);
    const bool under_nohup = kSignals[i] == SIGHUP && previous_[i].sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignal::~StopSignal() {
  --in_force;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
}

int StopSignal::received() { return first_signal; }

bool StopSignal::is_overdue() { return first_signal != 0 && milliseconds() - first_time > 2000; }

}  // namespace octavo
