#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "infer/engine_load.h"
#include "infer/job.h"

namespace octavo {

/// Decides which tokens each step reads, and who holds which pages. It knows nothing of the model or the device.
///
/// Jobs start in order, and the earlier ones come first in every step. When pages run out, the latest gives up its own
/// and waits again. A step may be planned while the one before it still runs.
class Scheduler {
 public:
  Scheduler(const RequestLimits& requests, const StepLimits& steps, bool share_prefixes);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  RequestId add(Request request);
  void cancel(RequestId id);

  /// Empty if nothing can run until a result comes. At most one earlier plan may lack its result, and with proposals
  /// none.
  StepPlan plan();
  /// Takes the result of the earliest plan that was not empty and has had none.
  std::vector<Update> absorb(const StepChoices& result);

  bool has_jobs() const { return !jobs_.empty(); }
  EngineLoad load() const;

 private:
  /// A plan's draws, and whose they are.
  struct Tickets {
    std::vector<Job::Ticket> tickets;
    std::vector<std::shared_ptr<Job>> jobs;
  };

  void choose_step_size();
  /// Adds what the step has room for. Returns false, and adds nothing, if pages are lacking.
  bool try_run(const std::shared_ptr<Job>& job, StepPlan& plan, Tickets& tickets);
  void preempt_latest();
  void start_waiting(StepPlan& plan, Tickets& tickets);

  RequestLimits requests_;
  StepLimits steps_;
  bool share_prefixes_;
  PagePool pool_;
  std::unordered_map<RequestId, std::shared_ptr<Job>> jobs_;
  std::deque<std::shared_ptr<Job>> waiting_;
  std::vector<std::shared_ptr<Job>> running_;
  std::deque<Tickets> unanswered_;
  int64_t step_tokens_ = 0;     ///< the most of the step that is being planned
  int64_t step_proposals_ = 0;  ///< in one of its spans
  RequestId last_id_ = 0;
  EngineLoad totals_;
};

}  // namespace octavo
