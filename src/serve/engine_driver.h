#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "infer/engine_load.h"
#include "infer/request.h"

namespace octavo {
class Engine;
}

namespace octavo::serve {

/// Names a request from the moment when it is submitted, which is before the engine has given it an id.
using Ticket = uint64_t;

struct StepReport {
  std::vector<Update> updates;  ///< with tickets for ids
  EngineLoad load;
};

/// Lets other threads use an engine. Between two steps its own thread only moves vectors.
class EngineDriver {
 public:
  explicit EngineDriver(Engine& engine) : engine_(engine) {}

  /// The requests have been checked. Their tickets count up from the one that is returned.
  Ticket submit(std::vector<Request> requests);
  void cancel(Ticket ticket);
  void stop();

  /// Drives the engine on this thread until `stop`, and sleeps while there is nothing to do.
  void run(const std::function<void(StepReport)>& report);

 private:
  struct Inbox {
    std::vector<std::pair<Ticket, Request>> added;
    std::vector<Ticket> cancelled;
    bool stop = false;
  };

  Inbox take_inbox();
  void apply(Inbox inbox);
  std::vector<Update> step();

  std::mutex mutex_;
  std::condition_variable changed_;
  Inbox inbox_;
  Ticket next_ticket_ = 0;

  // Of the driving thread alone.
  Engine& engine_;
  std::unordered_map<Ticket, RequestId> ids_;
  std::unordered_map<RequestId, Ticket> tickets_;
};

}  // namespace octavo::serve
