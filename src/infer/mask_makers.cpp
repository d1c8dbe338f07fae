#include "infer/mask_makers.h"

#include <algorithm>

namespace octavo {
namespace {

unsigned mask_threads() {
  static const unsigned count = std::clamp(std::thread::hardware_concurrency() * 3 / 4, 2U, 16U);
  return count;
}

}  // namespace

void MaskMakers::start(const StepPlan& plan) {
  still_busy_.clear();
  std::vector<Task> tasks;
  for (size_t index = 0; index < plan.steered.size();) {
    const std::shared_ptr<Guide>& guide = plan.steered[index++].guide;
    if (!guide) continue;
    std::vector<int32_t> draft_tokens;
    for (; index < plan.steered.size() && plan.steered[index].guide == guide; ++index)
      draft_tokens.push_back(plan.tokens[plan.sample_tokens[plan.steered[index].sample]]);
    if (guide->is_busy()) {
      still_busy_.push_back(guide.get());
    } else if (!guide->is_closed() && guide->ask(std::move(draft_tokens))) {
      tasks.push_back({guide, step_ + 1});
    }
  }
  while (!tasks.empty() && threads_.size() < mask_threads())
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  {
    const std::lock_guard lock(mutex_);
    ++step_;
    unfinished_ = std::ssize(tasks);
    for (Task& task : tasks) (task.guide->is_slow() ? slow_tasks_ : tasks_).push_back(std::move(task));
  }
  for (size_t woken = 0; woken < std::min(tasks.size(), threads_.size()); ++woken) added_.notify_one();
}

std::vector<int32_t> MaskMakers::finish(std::vector<SteeredSample>& steered, std::optional<Time> deadline) {
  {
    std::unique_lock lock(mutex_);
    const auto is_done = [this] { return unfinished_ == 0; };
    if (deadline) {
      finished_.wait_until(lock, *deadline, is_done);
    } else {
      finished_.wait(lock, is_done);
    }
  }
  std::vector<int32_t> late;
  bool is_late = false;  // decided once for a guide's samples, since it may finish meanwhile
  std::erase_if(steered, [&](const SteeredSample& one) {
    if (!one.guide) return false;
    if (one.drafted == 0) is_late = one.guide->is_busy() || std::ranges::count(still_busy_, one.guide.get()) > 0;
    if (is_late) late.push_back(one.sample);
    return is_late || one.guide->is_closed();
  });
  return late;
}

void MaskMakers::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_slow_task = [this] { return !slow_tasks_.empty() && slow_running_ < mask_threads() / 2; };
  while (added_.wait(lock, stop, [&] { return !tasks_.empty() || has_slow_task(); }) && !stop.stop_requested()) {
    const unsigned slow = has_slow_task() ? 1 : 0;
    std::deque<Task>& queue = slow > 0 ? slow_tasks_ : tasks_;
    Task task = std::move(queue.front());
    queue.pop_front();
    slow_running_ += slow;
    lock.unlock();
    task.guide->make_masks();
    task.guide.reset();
    lock.lock();
    slow_running_ -= slow;
    if (task.step == step_ && --unfinished_ == 0) finished_.notify_one();
  }
}

}  // namespace octavo
