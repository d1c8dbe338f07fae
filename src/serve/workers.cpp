#include "serve/workers.h"

namespace octavo::serve {

Workers::Workers(unsigned count) {
  while (threads_.size() < count) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void Workers::add(uint64_t client, std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    if (!tasks_.contains(client)) line_.push_back(client);
    tasks_[client].push_back(std::move(task));
  }
  added_.notify_one();
}

void Workers::work(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!added_.wait(lock, stop, [this] { return !tasks_.empty(); })) return;
    const auto own = tasks_.find(line_.front());
    line_.pop_front();
    const std::function<void()> task = std::move(own->second.front());
    own->second.pop_front();
    if (own->second.empty()) {
      tasks_.erase(own);
    } else {
      line_.push_back(own->first);
    }
    lock.unlock();
    task();
  }
}

}  // namespace octavo::serve
