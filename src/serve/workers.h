#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

namespace octavo::serve {

/// Threads that start a task of each client in turn. Those that have not started by the end are dropped.
class Workers {
 public:
  explicit Workers(unsigned count);

  /// The task must not throw.
  void add(uint64_t client, std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::unordered_map<uint64_t, std::deque<std::function<void()>>> tasks_;
  std::deque<uint64_t> line_;  ///< the clients that have some
  std::vector<std::jthread> threads_;
};

}  // namespace octavo::serve
