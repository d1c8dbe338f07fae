#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace octavo::serve {

/// Threads that start tasks in the order in which they come. Those that have not started by the end are dropped.
class Workers {
 public:
  explicit Workers(unsigned count);

  /// The task must not throw.
  void add(std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace octavo::serve
