#include "infer/schedule/scheduler.h"

#include <algorithm>
#include <utility>

#include "infer/schedule/page_forecast.h"

namespace octavo {
namespace {

/// A step with draft tokens has more rows, and cannot be queued while the one before it runs.
constexpr double kLeastMeanHitRate = 0.25;

/// GEMMs fill their tiles at multiples of this, and up to it they take little longer than reading their weights.
constexpr int64_t kRowsInTiles = 256;
/// With fewer rows that decode, a prompt's first token matters more than the step's efficiency.
constexpr int64_t kLeastBusyRows = 32;
constexpr int64_t kLeastPromptRows = 64;
/// To spare reading so many tokens, a request waits a step for another's snapshot.
constexpr int64_t kLeastWorthWaiting = 256;

/// Under load a step reads about half of the prompts' backlog, so that prompts fill the rows that decoding leaves idle.
int64_t step_size(int64_t decoding, int64_t backlog, int64_t most) {
  const int64_t even = std::max((decoding + backlog / 2) / kRowsInTiles * kRowsInTiles,
                                round_up(decoding + kLeastPromptRows, kRowsInTiles));
  return decoding < kLeastBusyRows ? most : std::min(even, most);
}

}  // namespace

/// The one that is being planned.
struct Scheduler::Step {
  bool with_drafts = false;
  StepPlan plan;
  PendingStep pending;
  int64_t most_tokens = 0;
  int64_t draft_tokens = 0;  ///< in one span
  int64_t decoding = 0;      ///< rows that are kept for the jobs that decode
  int64_t listed = 0;        ///< pages that all running jobs would list
  int64_t in_lists = 0;      ///< those that the plan has
  int64_t state_slots = 0;   ///< that the running jobs need to go on
  /// The running jobs that have more to read than their last token, and are not in the plan yet. The shortest is last.
  std::vector<std::shared_ptr<Job>> readers;

  /// For prompts.
  int64_t room() const { return most_tokens - decoding - std::ssize(plan.tokens); }

  /// A prompt passes an unfinished one of its own client only if it is much shorter. Otherwise both would end later,
  /// and both might compute the same prefix.
  bool may_start(const Job& job) const {
    return std::ranges::none_of(readers, [&](const std::shared_ptr<Job>& reader) {
      return reader->request().sender.client == job.request().sender.client && reader->unread() < 2 * job.unread();
    });
  }
};

Scheduler::Scheduler(const RequestLimits& requests, const StepLimits& steps, bool share_prefixes)
    : requests_(requests), steps_(steps), share_prefixes_(share_prefixes), pool_(requests), turns_(requests) {}

void Scheduler::add(RequestId id, Request request) {
  requests_.check(request);
  const DraftSource source = steps_.drafts_ngrams ? DraftSource::ngram : DraftSource::model;
  turns_.add(jobs_[id] = std::make_shared<Job>(id, std::move(request), pool_, requests_,
                                               steps_.draft_tokens > 0 ? source : DraftSource::none));
}

void Scheduler::cancel(RequestId id) {
  const auto entry = jobs_.extract(id);
  if (!entry) return;
  Job& job = *entry.mapped();
  if (job.standing.weight > 0) ++ended_;
  turns_.remove(job);
  job.end();
}

void Scheduler::forget_ended() {
  if (std::exchange(ended_, 0) == 0) return;
  std::erase_if(running_, [](const std::shared_ptr<Job>& job) { return job->is_over(); });
}

/// A job that is in the plan cannot give up its pages, so those that decode, which are the usual victims, come last.
StepPlan Scheduler::plan(bool with_drafts) {
  forget_ended();
  ++plans_;
  std::erase_if(awaiting_masks_, [](const std::shared_ptr<Job>& job) { return !job->awaits_mask(); });
  Step step = open_step(with_drafts);
  pool_.states().open_plan(step.state_slots);
  read_prompts(step, true);
  start_waiting(step);
  if (!step.readers.empty()) {
    read_prompts(step, false);
    start_waiting(step);
  }
  decode(step);
  pool_.states().close_plan();
  if (step.plan.empty()) return {};
  unanswered_.push_back(std::move(step.pending));
  ++totals_.steps;
  return std::move(step.plan);
}

int64_t Scheduler::draft_tokens_each() const {
  const int64_t running = std::max<int64_t>(std::ssize(running_) - ended_, 1);
  return std::clamp<int64_t>(std::min(kMostRowsWithDrafts, steps_.tokens) / running - 1, 0, steps_.draft_tokens);
}

bool Scheduler::drafts_would_pay() const {
  if (draft_tokens_each() == 0) return false;
  if (!steps_.drafts_ngrams) {
    return turns_.waiting() > 0 || std::ranges::any_of(running_, [](const auto& job) {
             return !job->is_over() && job->drafter().uses_model();
           });
  }
  double hits = 0;
  for (const std::shared_ptr<Job>& job : running_)
    hits += job->is_over() ? 0 : job->drafter().hit_rate() - kLeastMeanHitRate;
  return hits > 0;
}

Scheduler::Step Scheduler::open_step(bool with_drafts) const {
  Step step{.with_drafts = with_drafts};
  step.draft_tokens = with_drafts ? draft_tokens_each() : 0;
  int64_t decoding = 0;
  int64_t backlog = turns_.waiting_tokens();
  for (const std::shared_ptr<Job>& job : running_) {
    step.listed += job->most_listed(steps_.draft_tokens);
    step.state_slots += std::ranges::count_if(job->sequences(), &Sequence::needs_state_slot);
    if (job->decodes()) {
      decoding += std::ssize(job->sequences());
      step.decoding += job->unread();
    } else {
      backlog += job->unread();
      step.readers.push_back(job);
    }
  }
  std::ranges::stable_sort(step.readers, std::greater(), &Job::unread);
  step.most_tokens = step_size(decoding * (1 + step.draft_tokens), backlog, steps_.tokens);
  return step;
}

/// Each gets an equal part of the room, and leaves what it does not need to the others. With `only_short`, a part is
/// kept for jobs that have not started, and only those are read that fit in theirs.
void Scheduler::read_prompts(Step& step, bool only_short) {
  while (!step.readers.empty()) {
    const std::shared_ptr<Job> job = step.readers.back();
    const int64_t part = ceil_div(step.room(), std::ssize(step.readers) + (only_short ? 1 : 0));
    if (only_short && job->unread() > part) return;
    if (try_run(step, job, part, 0)) {
      step.readers.pop_back();
    } else {
      preempt(step, choose_victim(nullptr));
    }
  }
}

void Scheduler::start_waiting(Step& step) {
  const int64_t kept = step.room() - step.room() / (std::ssize(step.readers) + 1);
  std::optional<PageForecast> forecast;
  // A full batch may leave no row until a job has made way.
  while (step.room() > kept || (step.plan.empty() && turns_.running_sequences() == steps_.sequences)) {
    const std::shared_ptr<Job> job = turns_.next([&](const Job& waiting) { return step.may_start(waiting); });
    if (!job) return;
    if (!make_room(step, *job, forecast)) return job->pause();
    if (job->sequences().front().nearly_reused() >= kLeastWorthWaiting) return job->pause();
    const int64_t reused = job->sequences().front().cached();
    const int64_t listed = job->most_listed(steps_.draft_tokens);
    const int64_t tokens = std::min(step.room(), std::max<int64_t>(step.room() - kept, 1));
    if (!try_run(step, job, tokens, 0)) return job->pause();
    if (job->start(reused)) {
      totals_.prompt_tokens += job->prompt_length();
      totals_.cached_tokens += reused;
    }
    step.listed += listed;
    turns_.start(*job);
    running_.push_back(job);
  }
}

bool Scheduler::make_room(Step& step, Job& job, std::optional<PageForecast>& forecast) {
  const auto fits = [&] {
    if (turns_.running_sequences() + job.request().beams > steps_.sequences) return false;
    if (step.listed + job.most_listed(steps_.draft_tokens) > steps_.listed_pages && !running_.empty()) return false;
    if (!forecast) forecast.emplace(pool_, running_);
    const int64_t available = pool_.available();
    if (share_prefixes_) job.reuse_prefix();
    const int64_t shared = job.frames_held() - (available - pool_.available());
    return forecast->try_add(job, shared) || running_.empty();
  };
  while (!fits()) {
    const std::shared_ptr<Job> victim = choose_victim(&job);
    if (!victim) return false;
    job.pause();  // gives back the prefix
    const int64_t available = pool_.available();
    if (forecast) forecast->remove(*victim);
    preempt(step, victim);
    if (forecast) forecast->add_room(pool_.available() - available);
  }
  return true;
}

void Scheduler::decode(Step& step) {
  const int64_t rows_each = (step.room() + step.decoding) / std::max<int64_t>(step.decoding, 1);
  const int64_t draft_tokens = std::clamp<int64_t>(rows_each - 1, 0, step.draft_tokens);
  for (size_t next = 0; next < running_.size();) {
    const std::shared_ptr<Job>& job = running_[next];
    if (job->standing.last_plan == plans_ ||
        try_run(step, job, step.most_tokens - std::ssize(step.plan.tokens), draft_tokens)) {
      ++next;
    } else {
      preempt(step, choose_victim(nullptr));
    }
  }
}

bool Scheduler::try_run(Step& step, const std::shared_ptr<Job>& job, int64_t tokens, int64_t draft_tokens) {
  job->choose_counts(tokens, draft_tokens);
  if (step.in_lists + job->pages_listed() > steps_.listed_pages) return false;
  if (job->pages_needed() * requests_.groups.count() > pool_.available()) return false;
  if (job->state_slots_needed() > pool_.states().available()) return false;
  step.in_lists += job->pages_listed();
  if (!step.with_drafts) job->drafter().drop_model();
  job->add_to(step.plan, step.pending.samples, share_prefixes_);
  job->standing.last_plan = plans_;
  step.pending.jobs.resize(step.pending.samples.size(), job);
  return true;
}

std::shared_ptr<Job> Scheduler::choose_victim(const Job* claimant) const {
  const std::shared_ptr<Job>* victim = nullptr;
  for (const std::shared_ptr<Job>& job : running_) {
    if (job->standing.last_plan == plans_ || (claimant != nullptr && !turns_.owes_place(*job, *claimant))) continue;
    if (victim == nullptr || !Turns::holds_less(*job, **victim)) victim = &job;
  }
  return victim == nullptr ? nullptr : *victim;
}

void Scheduler::preempt(Step& step, const std::shared_ptr<Job>& job) {
  if (std::erase(step.readers, job) == 0) step.decoding -= job->unread();
  step.listed -= job->most_listed(steps_.draft_tokens);
  std::erase(running_, job);
  job->pause();
  turns_.pause(job);
  ++totals_.preemptions;
}

void Scheduler::cut_drafts(StepPlan& plan, std::span<const int32_t> kept) {
  PendingStep& latest = unanswered_.back();
  for (size_t index = 0; index < plan.spans.size(); ++index) {
    const Span& span = plan.spans[index];
    if (span.draft_tokens > 0) latest.jobs[span.first_sample]->drop_draft_tokens(span.draft_tokens - kept[index]);
  }
  const StepPlan::Moves moves = plan.cut_drafts(kept);
  move_to_places(latest.jobs, moves.samples);
  move_to_places(latest.samples, moves.samples);
  for (Job::PendingSample& pending : latest.samples) {
    if (pending.draft_token >= 0) pending.draft_token = moves.tokens[pending.draft_token];
  }
}

void Scheduler::postpone(int32_t sample) {
  PendingStep& latest = unanswered_.back();
  const std::shared_ptr<Job>& job = latest.jobs.at(sample);
  if (job->postpone(latest.samples[sample])) awaiting_masks_.push_back(job);
}

std::vector<Update> Scheduler::absorb(const StepChoices& result) {
  const PendingStep answered = std::move(unanswered_.front());
  unanswered_.pop_front();
  std::vector<Update> updates;
  for (size_t sample = 0; sample < answered.jobs.size();) {
    Job& job = *answered.jobs[sample];
    Update update;
    for (; sample < answered.jobs.size() && answered.jobs[sample].get() == &job; ++sample) {
      const Job::PendingSample& pending = answered.samples[sample];
      if (pending.draft_token >= 0) ++totals_.proposed_tokens;
      if (job.absorb(pending, result.chosen[sample], result, update)) ++totals_.accepted_tokens;
    }
    if (update.finish == Finish::not_yet && update.tokens.empty() && update.prompt_tokens.empty()) continue;
    if (update.finish != Finish::not_yet) {
      turns_.remove(job);
      jobs_.erase(job.id());
      ++ended_;
    }
    update.id = job.id();
    update.cached_tokens = job.cached_tokens();
    totals_.output_tokens += std::ssize(update.tokens);
    updates.push_back(std::move(update));
  }
  return updates;
}

EngineLoad Scheduler::load() const {
  EngineLoad load = totals_;
  load.waiting = turns_.waiting();
  load.running = std::ssize(running_) - ended_;
  load.pages = requests_.cache_pages;
  load.used_pages = load.pages - pool_.available() / requests_.groups.count();
  return load;
}

}  // namespace octavo
