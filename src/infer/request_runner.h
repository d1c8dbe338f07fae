#pragma once

#include <string>

#include "infer/schedule/engine_load.h"
#include "infer/schedule/request.h"

namespace octavo {

struct AdapterWeights;

/// What another thread or rank wants of an engine.
struct Orders {
  std::vector<std::pair<RequestId, Request>> added;
  std::vector<RequestId> cancelled;
  bool stop = false;
  std::vector<std::shared_ptr<const AdapterWeights>> adapters;  ///< to load first

  bool empty() const { return added.empty() && cancelled.empty() && adapters.empty() && !stop; }
};

struct StepReport {
  std::vector<Update> updates;
  EngineLoad load;
};

/// An engine, or several behind one queue. Any thread may drive it, but only one at a time.
class RequestRunner {
 public:
  virtual ~RequestRunner() = default;

  /// Of one engine. They never change, so any thread may use them.
  virtual const RequestLimits& limits() const = 0;
  virtual int64_t engines() const { return 1; }
  /// "1,024 tokens in FP8; ...": the cache and the limits.
  virtual std::string describe() const = 0;

  /// Replaces what their slot holds. Any request that used that must be cancelled before the next step.
  virtual void load_adapter(std::shared_ptr<const AdapterWeights> weights) = 0;

  /// Checks the request and queues it. Those of one sender start in the order of their ids.
  virtual void add_as(RequestId id, Request request) = 0;
  RequestId add(Request request) {
    const RequestId id = new_request_id();
    add_as(id, std::move(request));
    return id;
  }
  /// Frees its pages, and it has no more updates. Does nothing to one that has finished.
  virtual void cancel(RequestId id) = 0;

  /// Starts a forward pass, and waits for the one before it. There is at most one update of each request.
  virtual std::vector<Update> step() = 0;
  /// Whether `step` has nothing to do.
  virtual bool idle() const = 0;

  virtual EngineLoad load() const = 0;

  /// Carries out the orders, and runs a step if there is work.
  StepReport serve(Orders orders) {
    for (auto& weights : orders.adapters) load_adapter(std::move(weights));
    for (auto& [id, request] : orders.added) add_as(id, std::move(request));
    for (const RequestId id : orders.cancelled) cancel(id);
    return {idle() ? std::vector<Update>() : step(), load()};
  }
};

}  // namespace octavo
