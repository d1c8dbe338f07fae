#include "serve/engine_driver.h"

#include <utility>

#include "infer/engine.h"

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
  for (Inbox inbox = take_inbox(); !inbox.stop; inbox = take_inbox()) {
    apply(std::move(inbox));
    report({.updates = step(), .load = engine_.load()});
  }
}

EngineDriver::Inbox EngineDriver::take_inbox() {
  std::unique_lock lock(mutex_);
  changed_.wait(
      lock, [this] { return !engine_.idle() || inbox_.stop || !inbox_.added.empty() || !inbox_.cancelled.empty(); });
  return std::exchange(inbox_, {});
}

void EngineDriver::apply(Inbox inbox) {
  for (auto& [ticket, request] : inbox.added) {
    const RequestId id = engine_.add(std::move(request));
    ids_.emplace(ticket, id);
    tickets_.emplace(id, ticket);
  }
  for (const Ticket ticket : inbox.cancelled) {
    if (const auto entry = ids_.extract(ticket)) {
      engine_.cancel(entry.mapped());
      tickets_.erase(entry.mapped());
    }
  }
}

std::vector<Update> EngineDriver::step() {
  if (engine_.idle()) return {};
  std::vector<Update> updates = engine_.step();
  for (Update& update : updates) {
    const RequestId id = std::exchange(update.id, tickets_.at(update.id));
    if (update.finish == Finish::not_yet) continue;
    tickets_.erase(id);
    ids_.erase(update.id);
  }
  return updates;
}

}  // namespace octavo::serve
