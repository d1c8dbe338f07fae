#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "infer/schedule/guide.h"
#include "infer/schedule/step_plan.h"

namespace octavo {

/// Threads that make a step's masks while the device runs its forward pass. They start with the first grammar.
class MaskMakers {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// The outputs before the plan must be known, and its draft tokens.
  void start(const StepPlan& plan);
  /// Waits for those, but not past a deadline. Takes the samples whose masks are late out of `steered`, and returns
  /// them.
  std::vector<int32_t> finish(std::vector<SteeredSample>& steered, std::optional<Time> deadline);

 private:
  struct Task {
    std::shared_ptr<Guide> guide;
    int64_t step;
  };

  void work(const std::stop_token& stop);

  std::vector<const Guide*> still_busy_;  ///< with an earlier step's masks, when this one started
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::condition_variable finished_;
  std::deque<Task> tasks_;
  std::deque<Task> slow_tasks_;  ///< which get half of the threads at most, and so hold up no others
  unsigned slow_running_ = 0;
  int64_t step_ = 0;
  int64_t unfinished_ = 0;  ///< of that step
  std::vector<std::jthread> threads_;
};

}  // namespace octavo
