#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "infer/request_runner.h"

namespace octavo::serve {

/// Lets other threads use an engine. Between two steps its own thread only moves vectors.
class EngineDriver {
 public:
  explicit EngineDriver(RequestRunner& engine) : engine_(engine) {}

  /// The requests have been checked.
  std::vector<RequestId> submit(std::vector<Request> requests);
  void load_adapter(std::shared_ptr<const AdapterWeights> weights);
  void cancel(RequestId id);
  void stop();

  /// Drives the engine on this thread until `stop`, and sleeps while there is nothing to do.
  void run(const std::function<void(StepReport)>& report);

 private:
  Orders take_inbox();

  std::mutex mutex_;
  std::condition_variable changed_;
  Orders inbox_;
  RequestRunner& engine_;  ///< of the driving thread alone
};

}  // namespace octavo::serve
