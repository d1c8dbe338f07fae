#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "infer/schedule/engine_load.h"
#include "infer/schedule/job.h"

namespace octavo {

class PageForecast;

/// Decides which tokens each step reads, and who holds which pages. It knows nothing of the model or the device.
///
/// Every job that decodes has its row in every step, and prompts share the other rows. Jobs start as the Turns say.
/// When there is no room, the latest job of whoever holds the most gives up its pages and waits again. A step may be
/// planned while the one before it still runs.
class Scheduler {
 public:
  Scheduler(const RequestLimits& requests, const StepLimits& steps, bool share_prefixes);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void add(RequestId id, Request request);
  void cancel(RequestId id);

  /// Empty if nothing can run until a result comes. At most one earlier plan may lack its result, and `with_drafts`
  /// none. A draft model reads only plans with drafts, and is dropped by the jobs of any other.
  StepPlan plan(bool with_drafts = true);
  /// Whether draft tokens are likely to gain more than waiting for each step's result loses.
  bool drafts_would_pay() const;
  /// Leaves each span of the latest plan so many of its draft tokens, before that runs.
  void cut_drafts(StepPlan& plan, std::span<const int32_t> kept);
  /// Ignores a sample of the latest plan, whose mask is late, and plans it again once that is there. All earlier plans
  /// must have their results. Not for a hybrid model, whose states cannot go back.
  void postpone(int32_t sample);
  /// Takes the result of the earliest plan that was not empty and has had none.
  std::vector<Update> absorb(const StepChoices& result);

  bool has_jobs() const { return !jobs_.empty(); }
  EngineLoad load() const;

 private:
  /// A plan's samples, and whose they are.
  struct PendingStep {
    std::vector<Job::PendingSample> samples;
    std::vector<std::shared_ptr<Job>> jobs;
  };
  struct Step;

  int64_t draft_tokens_each() const;
  Step open_step(bool with_drafts) const;
  void read_prompts(Step& step, bool only_short);
  void start_waiting(Step& step);
  /// Takes the places of those who owe them, until the job fits. Returns whether it does.
  bool make_room(Step& step, Job& job, std::optional<PageForecast>& forecast);
  void decode(Step& step);

  /// Adds up to so many of its tokens. Returns false, and adds nothing, if pages or slots are lacking.
  bool try_run(Step& step, const std::shared_ptr<Job>& job, int64_t tokens, int64_t draft_tokens);
  /// Of those that are not in the step yet, and that owe their place to `claimant` if there is one. May be null.
  std::shared_ptr<Job> choose_victim(const Job* claimant) const;
  void preempt(Step& step, const std::shared_ptr<Job>& job);
  void forget_ended();

  RequestLimits requests_;
  StepLimits steps_;
  bool share_prefixes_;
  PagePool pool_;
  std::unordered_map<RequestId, std::shared_ptr<Job>> jobs_;
  Turns turns_;
  std::vector<std::shared_ptr<Job>> running_;  ///< in the order of their starts
  int64_t ended_ = 0;                          ///< of those
  std::vector<std::shared_ptr<Job>> awaiting_masks_;
  std::deque<PendingStep> unanswered_;
  int64_t plans_ = 0;
  EngineLoad totals_;
};

}  // namespace octavo
