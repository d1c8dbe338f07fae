// As OpenBLAS loads, it maps a buffer for each thread, and where `ulimit -v` leaves no room it retries for ever. That
// is before main(), and the number and size of the buffers differ between its versions. So under such a limit, a timer
// of CPU time runs while the libraries load, which otherwise takes milliseconds.

#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

#include "cli/commands.h"

namespace octavo::cli {
namespace {

void report_endless_load(int /*signal*/) {
  constexpr std::string_view kMessage =
      "error: `ulimit -v` or `-d` leaves too little memory to load OpenBLAS, which maps 128 MiB for each thread; raise "
      "it, or lower OMP_NUM_THREADS\n";
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(1);
}

bool has_memory_limit() {
  rlimit all{};
  rlimit data{};
  getrlimit(RLIMIT_AS, &all);
  getrlimit(RLIMIT_DATA, &data);
  return all.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY;
}

void set_load_timer(time_t seconds) {
  if (!has_memory_limit()) return;
  std::signal(SIGPROF, report_endless_load);
  const itimerval timer{.it_interval = {}, .it_value = {seconds, 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

void start_load_timer(int /*count*/, char** /*arguments*/, char** /*environment*/) { set_load_timer(1); }

[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kBeforeOpenBlas = start_load_timer;

}  // namespace

void stop_load_timer() { set_load_timer(0); }

}  // namespace octavo::cli
