#include "serve/engine_driver.h"

#include <utility>

namespace octavo::serve {

std::vector<RequestId> EngineDriver::submit(std::vector<Request> requests) {
  const std::lock_guard lock(mutex_);
  std::vector<RequestId> ids;
  ids.reserve(requests.size());
  for (Request& request : requests) inbox_.added.emplace_back(ids.emplace_back(new_request_id()), std::move(request));
  changed_.notify_one();
  return ids;
}

void EngineDriver::load_adapter(std::shared_ptr<const AdapterWeights> weights) {
  const std::lock_guard lock(mutex_);
  inbox_.adapters.push_back(std::move(weights));
  changed_.notify_one();
}

void EngineDriver::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  inbox_.cancelled.push_back(id);
  changed_.notify_one();
}

void EngineDriver::stop() {
  const std::lock_guard lock(mutex_);
  inbox_.stop = true;
  changed_.notify_one();
}

void EngineDriver::run(const std::function<void(StepReport)>& report) {
  for (Orders inbox = take_inbox(); !inbox.stop; inbox = take_inbox()) report(engine_.serve(std::move(inbox)));
}

Orders EngineDriver::take_inbox() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !engine_.idle() || !inbox_.empty(); });
  return std::exchange(inbox_, {});
}

}  // namespace octavo::serve
