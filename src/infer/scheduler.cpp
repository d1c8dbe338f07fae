#include "infer/scheduler.h"

#include <algorithm>

#include "infer/page_forecast.h"

namespace octavo {
namespace {

/// Further rows are no longer nearly free, so with more requests each gets fewer proposals.
constexpr int64_t kMostRowsWithProposals = 256;

/// GEMMs fill their tiles at multiples of this, and up to it they take little longer than reading their weights.
constexpr int64_t kRowsInTiles = 256;
/// With fewer rows that decode, a prompt's first token matters more than the step's efficiency.
constexpr int64_t kLeastBusyRows = 32;
constexpr int64_t kLeastPromptRows = 64;

}  // namespace

Scheduler::Scheduler(const RequestLimits& requests, const StepLimits& steps, bool share_prefixes)
    : requests_(requests), steps_(steps), share_prefixes_(share_prefixes), pool_(requests.cache_pages) {}

RequestId Scheduler::add(Request request) {
  requests_.check(request);
  const RequestId id = ++last_id_;
  waiting_.push_back(jobs_[id] = std::make_shared<Job>(id, std::move(request), pool_, requests_.vocabulary));
  return id;
}

void Scheduler::cancel(RequestId id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  found->second->end();
  if (std::erase(running_, found->second) == 0) std::erase(waiting_, found->second);
  jobs_.erase(found);
}

StepPlan Scheduler::plan() {
  StepPlan plan;
  Tickets tickets;
  choose_step_size();
  const int64_t preemptions = totals_.preemptions;
  for (size_t next = 0; next < running_.size();) {
    if (try_run(running_[next], plan, tickets)) {
      ++next;
    } else {
      preempt_latest();
    }
  }
  if (preemptions == totals_.preemptions && !waiting_.empty()) start_waiting(plan, tickets);
  if (plan.empty()) return plan;
  unanswered_.push_back(std::move(tickets));
  ++totals_.steps;
  return plan;
}

/// Under load a step reads about half of the prompts' backlog, so that prompts fill the rows that decoding leaves idle.
void Scheduler::choose_step_size() {
  const int64_t rows_each =
      std::min(kMostRowsWithProposals, steps_.tokens) / std::max<int64_t>(std::ssize(running_), 1);
  step_proposals_ = std::clamp<int64_t>(rows_each - 1, 0, steps_.proposals);
  int64_t decoding = 0;
  int64_t backlog = 0;
  for (const std::shared_ptr<Job>& job : running_) {
    for (const Sequence& sequence : job->sequences()) {
      const int64_t unread = sequence.length() - sequence.cached();
      unread > 1 ? backlog += unread : decoding += 1 + step_proposals_;
    }
  }
  for (auto job = waiting_.begin(); job != waiting_.end() && backlog < 2 * steps_.tokens; ++job) {
    backlog += (*job)->sequences().front().length();
  }
  const int64_t even = std::max((decoding + backlog / 2) / kRowsInTiles * kRowsInTiles,
                                round_up(decoding + kLeastPromptRows, kRowsInTiles));
  step_tokens_ = decoding < kLeastBusyRows ? steps_.tokens : std::min(even, steps_.tokens);
}

bool Scheduler::try_run(const std::shared_ptr<Job>& job, StepPlan& plan, Tickets& tickets) {
  job->choose_counts(step_tokens_ - std::ssize(plan.tokens), step_proposals_);
  if (std::ssize(plan.page_lists) + job->pages_listed() > steps_.listed_pages) return true;
  if (job->pages_needed() > pool_.available()) return false;
  job->add_to(plan, tickets.tickets, share_prefixes_);
  tickets.jobs.resize(tickets.tickets.size(), job);
  return true;
}

void Scheduler::preempt_latest() {
  running_.back()->pause();
  waiting_.push_front(std::move(running_.back()));
  running_.pop_back();
  ++totals_.preemptions;
}

void Scheduler::start_waiting(StepPlan& plan, Tickets& tickets) {
  int64_t sequences = 0;
  for (const std::shared_ptr<Job>& job : running_) sequences += job->request().beams;
  std::optional<PageForecast> forecast;
  while (!waiting_.empty() && std::ssize(plan.tokens) < step_tokens_) {
    const std::shared_ptr<Job> job = waiting_.front();
    sequences += job->request().beams;
    if (sequences > steps_.sequences) return;
    if (!forecast) forecast.emplace(pool_, running_);
    const int64_t available = pool_.available();
    if (share_prefixes_) job->reuse_prefix();
    const int64_t shared = job->pages_held() - (available - pool_.available());
    if (!(forecast->try_add(*job, shared) || running_.empty())) return job->pause();

    const int64_t reused = job->sequences().front().cached();
    if (!try_run(job, plan, tickets)) return job->pause();
    if (job->start(reused)) {
      totals_.prompt_tokens += job->prompt_length();
      totals_.cached_tokens += reused;
    }
    running_.push_back(job);
    waiting_.pop_front();
  }
}

std::vector<Update> Scheduler::absorb(const StepChoices& result) {
  const Tickets answered = std::move(unanswered_.front());
  unanswered_.pop_front();
  std::vector<Update> updates;
  for (size_t draw = 0; draw < answered.jobs.size();) {
    Job& job = *answered.jobs[draw];
    Update update;
    for (; draw < answered.jobs.size() && answered.jobs[draw].get() == &job; ++draw) {
      const Job::Ticket& ticket = answered.tickets[draw];
      if (ticket.proposal >= 0) ++totals_.proposed_tokens;
      if (job.absorb(ticket, result.chosen[draw], result, update)) ++totals_.accepted_tokens;
    }
    if (update.finish == Finish::not_yet && update.tokens.empty() && update.prompt_tokens.empty()) continue;
    if (update.finish != Finish::not_yet) jobs_.erase(job.id());
    update.id = job.id();
    update.cached_tokens = job.cached_tokens();
    totals_.output_tokens += std::ssize(update.tokens);
    updates.push_back(std::move(update));
  }
  std::erase_if(running_, [](const std::shared_ptr<Job>& job) { return job->is_over(); });
  return updates;
}

EngineLoad Scheduler::load() const {
  EngineLoad load = totals_;
  load.waiting = std::ssize(waiting_);
  load.running = std::ssize(running_);
  load.pages = pool_.size();
  load.used_pages = pool_.size() - pool_.available();
  return load;
}

}  // namespace octavo
