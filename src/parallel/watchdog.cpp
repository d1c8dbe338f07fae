#include "parallel/watchdog.h"

#include <atomic>
#include <condition_variable>

#include "core/log.h"
#include "core/log_sink.h"
#include "ops/fault_probe.h"

namespace octavo {
namespace {

// Time is counted in ticks, so that a job which was suspended as a whole does not wake up overdue.
constexpr int64_t kTicksInASecond = 4;
constexpr std::chrono::milliseconds kTick(1000 / kTicksInASecond);
constexpr int64_t kTicksForTheLeader = 5 * kTicksInASecond;
constexpr int64_t kTicksForTheLauncher = 2 * kTicksInASecond;
/// So that a rank which can name the culprit speaks first.
constexpr int64_t kTicksForANeighbour = kTicksForTheLeader + 2 * kTicksInASecond;

std::atomic<int64_t> idle_ticks;
std::atomic<int64_t> patient_scopes;
std::atomic<int64_t> limit_seconds = Watchdog::kUsualSeconds;

}  // namespace

Watchdog::Patience::Patience() { ++patient_scopes; }

Watchdog::Patience::~Patience() {
  note_progress();
  --patient_scopes;
}

void Watchdog::note_progress() { idle_ticks.store(0, std::memory_order_relaxed); }

void Watchdog::set_limit(int64_t seconds) { limit_seconds = seconds; }

Watchdog::Watchdog(std::unique_ptr<MpiGroup> ranks)
    : ranks_(std::move(ranks)), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::watch(const std::stop_token& stop) {
  const int64_t rank = ranks_->rank();
  const int64_t size = ranks_->size();
  std::mutex sleeping;
  std::unique_lock lock(sleeping);
  std::condition_variable_any alarm;
  for (int64_t silent_ticks = 0; !alarm.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); });) {
    {
      const std::lock_guard posting(posting_);
      ranks_->post("", (rank + 1) % size);
    }
    ++silent_ticks;
    while (const std::optional<std::string> message = ranks_->poll()) {
      silent_ticks = 0;
      if (message->empty()) continue;
      std::this_thread::sleep_for(4 * kTick);  // the leader may be about to fail in the same way
      print_and_end(message->substr(1), message->front());
    }
    if (const std::optional<std::string> fault = FaultProbe::poll()) {
      end_job(*fault + ". Every checkpoint is whole, and --resume continues from the last", 1);
    }
    const int64_t limit = limit_seconds;
    if (silent_ticks > limit * kTicksInASecond) {
      end_job(fmt::format("rank {} has given no sign of life for {} seconds, so the job ends. Every checkpoint is "
                          "whole, and --resume continues from the last",
                          (rank + size - 1) % size, limit),
              1);
    }
    if (patient_scopes > 0) note_progress();
    if (++idle_ticks > limit * kTicksInASecond + kTicksForANeighbour) {
      end_job(fmt::format("the ranks have exchanged nothing for {} seconds, so one of them hangs, and the job ends. "
                          "--resume continues from the last checkpoint; if the work is only slow, raise --hang-seconds",
                          limit),
              1);
    }
  }
}

void Watchdog::end_job(const std::string& message, int status) {
  if (ranks_->rank() == 0) print_and_end(message, status);
  const std::string signed_message = fmt::format("on rank {}: {}", ranks_->rank(), message);
  {
    const std::lock_guard posting(posting_);
    ranks_->post(static_cast<char>(status) + signed_message, 0);
  }
  std::this_thread::sleep_for(kTicksForTheLeader * kTick);
  print_and_end(signed_message, status);
}

void Watchdog::print_and_end(const std::string& message, int status) {
  const std::lock_guard once(ending_);
  set_log_sink({});
  keep_progress_line();
  note("error: {}", message);
  // MPI waits for its launcher to answer, which one behind a broken link never does.
  const std::jthread deadline([status] {
    std::this_thread::sleep_for(kTicksForTheLauncher * kTick);
    std::_Exit(status);
  });
  ranks_->end_job(status);
  std::_Exit(status);
}

}  // namespace octavo
