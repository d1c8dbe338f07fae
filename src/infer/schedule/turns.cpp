#include "infer/schedule/turns.h"

#include "infer/schedule/job.h"

namespace octavo {
namespace {

/// A place is taken only for a lead of more than this part, or two busy clients would keep undoing each other's work.
constexpr int64_t kToleratedLead = 8;

std::array<uint64_t, 3> share_names(const Job& job) {
  const Sender& sender = job.request().sender;
  return {sender.client, sender.user, sender.call};
}

std::shared_ptr<Job> first_in_line(const Share& share, const std::function<bool(const Job&)>& is_wanted) {
  if (!share.waiting.empty()) {
    const std::shared_ptr<Job>& job = share.waiting.begin()->second;
    return is_wanted(*job) ? job : nullptr;
  }
  for (const Share* part : share.line) {
    if (std::shared_ptr<Job> job = first_in_line(*part, is_wanted)) return job;
  }
  return nullptr;
}

/// The shares at which two jobs part ways. Both are the call's if they never do.
std::pair<const Share*, const Share*> rival_shares(const Job& first, const Job& second) {
  size_t level = 0;
  while (level + 1 < first.standing.shares.size() && first.standing.shares[level] == second.standing.shares[level]) {
    ++level;
  }
  return {first.standing.shares[level], second.standing.shares[level]};
}

}  // namespace

template <class Change>
void Turns::reorder(const Job& job, Change change) {
  const std::array<Share*, 3>& shares = job.standing.shares;
  const auto above = [&](size_t level) -> Share& { return level == 0 ? all_ : *shares[level - 1]; };
  for (size_t level = 0; level < shares.size(); ++level) above(level).line.erase(shares[level]);
  change();
  for (size_t level = shares.size(); level-- > 0;) {
    if (shares[level]->waits()) {
      above(level).line.insert(shares[level]);
    } else if (shares[level]->held == 0) {
      above(level).parts.erase(share_names(job)[level]);
    }
  }
}

/// Its part of the sequences or of the pages, whichever is the larger, over a common denominator.
int64_t Turns::weight_of(const Job& job) const {
  return std::max(job.request().beams * limits_.cache_pages,
                  pages_for(job.sequences().front().length()) * limits_.sequences);
}

void Turns::enter_line(const std::shared_ptr<Job>& job) {
  job->standing.shares.back()->waiting.emplace(job->id(), job);
  ++waiting_;
  waiting_tokens_ += job->sequences().front().length();
}

void Turns::leave_line(const Job& job) {
  --waiting_;
  waiting_tokens_ -= std::ssize(job.sequences().front().tokens);  // it may have a sample under way by now
  job.standing.shares.back()->waiting.erase(job.id());
}

void Turns::set_weight(Job& job, int64_t weight) {
  running_sequences_ += weight > 0 ? job.request().beams : -job.request().beams;
  for (Share* share : job.standing.shares) {
    share->held += weight - job.standing.weight;
    share->turn = ++last_turn_;
  }
  job.standing.weight = weight;
}

void Turns::add(const std::shared_ptr<Job>& job) {
  Share* share = &all_;
  size_t level = 0;
  for (const uint64_t name : share_names(*job)) {
    std::unique_ptr<Share>& part = share->parts[name];
    if (!part) part = std::make_unique<Share>(Share{.turn = ++last_turn_});
    job->standing.shares[level++] = share = part.get();
  }
  reorder(*job, [&] { enter_line(job); });
}

void Turns::start(Job& job) {
  reorder(job, [&] {
    leave_line(job);
    set_weight(job, weight_of(job));
  });
}

void Turns::pause(const std::shared_ptr<Job>& job) {
  reorder(*job, [&] {
    set_weight(*job, 0);
    enter_line(job);
    for (Share* share : job->standing.shares) share->turn = --first_turn_;
  });
}

void Turns::remove(Job& job) {
  reorder(job, [&] { job.standing.weight > 0 ? set_weight(job, 0) : leave_line(job); });
}

std::shared_ptr<Job> Turns::next(const std::function<bool(const Job&)>& is_wanted) const {
  return first_in_line(all_, is_wanted);
}

bool Turns::owes_place(const Job& running, const Job& waiting) const {
  const auto [rich, poor] = rival_shares(running, waiting);
  const int64_t lead = rich->held - running.standing.weight - poor->held - poor->held / kToleratedLead;
  return lead > 0 && lead >= weight_of(waiting);
}

bool Turns::holds_less(const Job& first, const Job& second) {
  const auto [own, other] = rival_shares(first, second);
  return own != other && own->held - first.standing.weight < other->held - second.standing.weight;
}

}  // namespace octavo
