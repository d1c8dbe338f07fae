#include "serve/engine_driver.h"

#include <utility>

namespace octavo::serve {

Ticket EngineDriver::submit(std::vector<Request> requests) {
  const std::lock_guard lock(mutex_);
  const Ticket first = next_ticket_;
  for (Request& request : requests) inbox_.added.emplace_back(next_ticket_++, std::move(request));
  changed_.notify_one();
  return first;
}

void EngineDriver::cancel(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  inbox_.cancelled.push_back(ticket);
  changed_.notify_one();
}

void EngineDriver::stop() {
  const std::lock_guard lock(mutex_);
  inbox_.stop = true;
  changed_.notify_one();
}

void EngineDriver::run(const std::function<void(StepReport)>& report) {
  for (Orders inbox = take_inbox(); !inbox.stop; inbox = take_inbox()) report(desk_.turn(std::move(inbox)));
}

Orders EngineDriver::take_inbox() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !desk_.idle() || !inbox_.empty(); });
  return std::exchange(inbox_, {});
}

}  // namespace octavo::serve
