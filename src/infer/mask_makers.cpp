#include "infer/mask_makers.h"

#include <algorithm>

namespace octavo {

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
  // With two at least, one slow grammar does not hold up the others.
  const unsigned threads = std::clamp(std::thread::hardware_concurrency() * 3 / 4, 2U, 16U);
  while (!tasks.empty() && threads_.size() < threads)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  {
    const std::lock_guard lock(mutex_);
    ++step_;
    unfinished_ = std::ssize(tasks);
    std::ranges::move(tasks, std::back_inserter(tasks_));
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
  while (added_.wait(lock, stop, [this] { return !tasks_.empty(); }) && !stop.stop_requested()) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task.guide->make_masks();
    task.guide.reset();
    lock.lock();
    if (task.step == step_ && --unfinished_ == 0) finished_.notify_one();
  }
}

}  // namespace octavo
