#include "train/stop_signal.h"

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

namespace octavo {
namespace {

std::atomic<int> first_signal;
std::atomic<int64_t> first_time;  ///< in milliseconds

void on_signal(int number) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
  if (first_signal == 0) {
    first_time = now;
    first_signal = number;
  } else if (number == SIGINT && now - first_time > 1000) {  // wrappers pass on a signal that we already have
    _exit(128 + SIGINT);
  }
}

}  // namespace

StopSignal::StopSignal() {
  first_signal = 0;
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &previous_interrupt_);
  sigaction(SIGTERM, &action, &previous_terminate_);
}

StopSignal::~StopSignal() {
  sigaction(SIGINT, &previous_interrupt_, nullptr);
  sigaction(SIGTERM, &previous_terminate_, nullptr);
}

int StopSignal::received() { return first_signal; }

}  // namespace octavo
