#include "infer/schedule/job.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace octavo {
namespace {

SampleParams params_of(const Request& request) {
  Sampling sampling = request.sampling;
  if (sampling.temperature < 1e-5F) sampling.temperature = 0;
  return {.sampling = sampling,
          .key = random_key(sampling.seed, RandomUse::sampling),
          .prompt_length = static_cast<int32_t>(request.prompt.size()),
          .alternatives = static_cast<int32_t>(request.alternatives)};
}

/// The bias on the end tokens is finite, so that one is still chosen where a grammar allows nothing else.
std::vector<LogitBias> biases_against_ending(const Request& request, int64_t vocabulary) {
  constexpr float kNever = -1e30F;
  if (request.min_tokens == 0) return {};
  std::vector<LogitBias> biases = request.biases;
  for (const int32_t id : request.end_tokens) {
    std::erase_if(biases, [&](const LogitBias& bias) { return bias.id == id; });
    if (id < vocabulary) biases.push_back({id, kNever});
  }
  return biases;
}

}  // namespace

Job::Job(RequestId id, Request request, PagePool& pool, const RequestLimits& limits, DraftSource drafts)
    : id_(id),
      request_(std::move(request)),
      drafter_(request_.beams == 1 ? drafts : DraftSource::none, request_.end_tokens),
      params_(params_of(request_)),
      suppressed_(request_.suppresses ? limits.suppressed : SuppressedCounts()),
      early_biases_(biases_against_ending(request_, limits.vocabulary)),
      guide_(request_.grammar ? std::make_shared<Guide>(request_, limits) : nullptr),
      limits_(limits),
      states_(pool.states()),
      least_length_(prompt_length()),
      scored_(request_.score_prompt ? 0 : prompt_length() - 1) {
  sequences_.emplace_back(pool, request_.prompt, cache_scope());
  if (request_.beams == 1) return;
  search_.emplace(request_);
  params_.alternatives = static_cast<int32_t>(std::min(search_->candidates(), kMostCandidates));
}

uint64_t Job::cache_scope() const {
  uint64_t scope = request_.sender.cache_scope;
  if (request_.adapter.slot >= 0) scope = random_bits(random_bits(~uint64_t{0}, request_.adapter.id), scope);
  if (least_length_ <= limits_.rope.original_context) return scope;
  return random_bits(scope, limits_.rope.switches ? 0 : least_length_);
}

int64_t Job::frames_held() const {
  int64_t held = 0;
  for (auto sequence = sequences_.begin(); sequence != sequences_.end(); ++sequence) {
    const std::vector<int32_t>& pages = sequence->pages();
    int64_t shared = 0;
    for (auto earlier = sequences_.begin(); earlier != sequence; ++earlier) {
      shared = std::max(shared, std::ranges::mismatch(pages, earlier->pages()).in1 - pages.begin());
    }
    held += limits_.groups.full * (std::ssize(pages) - shared) +
            limits_.groups.windowed * (std::ssize(pages) - std::max(shared, sequence->first_windowed()));
  }
  return held;
}

int64_t Job::unread_of(const Sequence& sequence) const {
  const bool has_all = sequence.length() - prompt_length() == most_tokens();
  const bool awaits_switch = has_yet_to_switch_rope() && sequence.length() > limits_.rope.original_context;
  return has_all || awaits_switch || awaits_mask_ ? 0 : sequence.length() - sequence.cached();
}

int64_t Job::unread() const {
  int64_t tokens = 0;
  for (const Sequence& sequence : sequences_) tokens += unread_of(sequence);
  return tokens;
}

bool Job::decodes() const {
  return std::ranges::all_of(sequences_, [&](const Sequence& one) { return unread_of(one) <= 1; });
}

void Job::reuse_prefix() {
  Sequence& first = sequences_.front();
  // The last token is always read, for its logits.
  const int64_t limit = scored_ < prompt_length() - 1 ? scored_ : first.length() - 1;
  // The other beams join at the prompt's end, which the first's window and its state must not have passed.
  const bool is_bound = search_ && (limits_.groups.windowed > 0 || states_);
  first.reuse_published(is_bound ? std::min(limit, prompt_length()) : limit);
}

int64_t Job::read_for_all_beams() const { return states_ ? prompt_length() / kPageSize * kPageSize : prompt_length(); }

std::vector<int64_t> Job::snapshots_in(const Span& span) const {
  // A chat's next turn may lack the last few tokens of this one's prompt, such as the opening of its reasoning.
  constexpr int64_t kUnsureTokens = 8;
  constexpr int64_t kSnapshotEvery = 4096;
  if (!states_) return {};
  const int64_t near_end = (prompt_length() - kUnsureTokens) / kPageSize * kPageSize;
  std::vector<int64_t> lengths;
  for (int64_t length = round_up(span.position + 1, kPageSize);
       length <= span.position + span.count - span.draft_tokens; length += kPageSize) {
    if (length == sequences_.front().matched() || length == near_end ||
        (length < near_end && length % kSnapshotEvery == 0))
      lengths.push_back(length);
  }
  return lengths;
}

bool Job::start(int64_t reused) {
  if (cached_tokens_) return false;
  cached_tokens_ = reused;
  return true;
}

void Job::choose_counts(int64_t room, int64_t draft_tokens) {
  counts_.clear();
  room = std::min(room, limits_.longest_chunk());
  const Sequence& first = sequences_.front();
  for (Sequence& sequence : sequences_) {
    const int64_t before_joining = read_for_all_beams() - first.cached();
    const bool waits = &sequence != &first && before_joining > 0;
    if (&sequence != &first && !waits && sequence.cached() == 0) sequence.share_start(first, prompt_length());
    counts_.push_back(waits ? 0 : std::min(unread_of(sequence), room));
    // The others take its recurrent state, so it stops where they join.
    if (states_ && sequences_.size() > 1 && before_joining > 0)
      counts_.back() = std::min(counts_.back(), before_joining);
    room -= counts_.back();
  }
  for (Sequence& sequence : sequences_) sequence.slide_window();
  if (has_yet_to_switch_rope()) room = std::min(room, limits_.rope.original_context - first.length());
  const bool drafts = !search_ && !is_postponed_ && counts_[0] == 1 && first.cached() >= prompt_length() &&
                      first.cached() + 1 == first.length();
  if (states_) room = std::min(room, std::max<int64_t>(states_.spare() - state_slots_needed(), 0));
  const int64_t most = std::min({draft_tokens, room, prompt_length() + most_tokens() - first.length() - 1});
  draft_tokens_ = drafter_.propose(first.tokens, drafts ? most : 0);
  counts_[0] += std::ssize(draft_tokens_);
}

int64_t Job::pages_needed() const {
  int64_t needed = 0;
  for (size_t i = 0; i < sequences_.size(); ++i) {
    const Sequence& sequence = sequences_[i];
    if (counts_[i] == 0) continue;
    needed += pages_for(sequence.cached() + counts_[i]) - std::ssize(sequence.pages());
    if (!sequence.ends_in_shared_page()) continue;
    for (size_t other = 0; other < sequences_.size(); ++other) {  // the last to leave a page may keep it
      const std::vector<int32_t>& pages = sequences_[other].pages();
      const bool stays = other > i || (other < i && counts_[other] == 0);
      if (!stays || pages.empty() || pages.back() != sequence.pages().back()) continue;
      ++needed;
      break;
    }
  }
  return needed;
}

int64_t Job::pages_listed() const {
  int64_t listed = 0;
  for (size_t i = 0; i < sequences_.size(); ++i) {
    if (counts_[i] > 0) listed += pages_for(sequences_[i].cached() + counts_[i]);
  }
  return listed;
}

int64_t Job::state_slots_needed() const {
  int64_t needed = 0;
  for (size_t i = 0; i < sequences_.size(); ++i) needed += counts_[i] > 0 && sequences_[i].needs_state_slot() ? 1 : 0;
  return needed;
}

void Job::add_to(StepPlan& plan, std::vector<PendingSample>& pending, bool publish) {
  for (int32_t index = 0; index < std::ssize(sequences_); ++index) {
    if (counts_[index] == 0) continue;
    Sequence& sequence = sequences_[index];
    const int64_t first = sequence.cached();
    Span span{.first = static_cast<int32_t>(plan.tokens.size()),
              .count = static_cast<int32_t>(counts_[index]),
              .position = static_cast<int32_t>(first),
              .draft_tokens = static_cast<int32_t>(draft_tokens_.size()),
              .first_sample = static_cast<int32_t>(plan.samples.size()),
              .unread = sequence.draft_is_behind ? sequence.tokens[first - 1] : -1,
              .least_length = static_cast<int32_t>(least_length_),
              .adapter_slot = request_.adapter.slot,
              .adapter_rank = request_.adapter.rank,
              .drafter = drafter_.uses_model() ? &drafter_ : nullptr};
    sequence.draft_is_behind = !draft_tokens_.empty();
    sequence.extend(counts_[index], publish && sequences_.size() == 1 ? snapshots_in(span) : std::vector<int64_t>(),
                    plan, span);
    plan.spans.push_back(span);
    for (int64_t position = first; position < sequence.cached(); ++position) {
      plan.tokens.push_back(position < std::ssize(sequence.tokens) ? sequence.tokens[position] : ~sequence.last_sample);
    }
    std::ranges::copy(draft_tokens_, plan.tokens.end() - std::ssize(draft_tokens_));
    // A layer writes all its rows before it attends, so even this step may read the new pages.
    if (publish) sequence.publish();
    add_samples(plan, pending, index);
  }
}

void Job::add_samples(StepPlan& plan, std::vector<PendingSample>& pending, int32_t index) {
  Sequence& sequence = sequences_[index];
  const Span& span = plan.spans.back();
  const auto add = [&](int64_t length, int32_t forced, bool has_draft_token) {
    SampleParams& sample = plan.samples.emplace_back(params_);
    sample.key = random_bits(params_.key, length - prompt_length());
    sample.table = span.table;
    sample.length = static_cast<int32_t>(length);
    sample.forced = forced;
    if (forced < 0) sample.suppressed = length == prompt_length() ? suppressed_.at_first : suppressed_.always;
    sample.alternatives =
        static_cast<int32_t>(std::min<int64_t>(sample.alternatives, limits_.vocabulary - sample.suppressed));
    sample.first_alternative = std::exchange(plan.alternatives, plan.alternatives + sample.alternatives);
    plan.sample_tokens.push_back(span.first + sample.length - 1 - span.position);
    const auto drafted = static_cast<int32_t>(length - (sequence.cached() - std::ssize(draft_tokens_)));
    const std::vector<LogitBias>& biases =
        length - prompt_length() < request_.min_tokens ? early_biases_ : request_.biases;
    if (forced < 0 && (guide_ || !biases.empty()))
      plan.steered.push_back({static_cast<int32_t>(plan.samples.size()) - 1, biases, guide_, drafted});
    pending.push_back({epoch_, index, sample.first_alternative, sample.alternatives, forced >= 0,
                       has_draft_token ? plan.sample_tokens.back() + 1 : -1, drafted});
  };
  const int64_t end = std::min(sequence.cached(), prompt_length() - 1);
  for (int64_t position = std::max<int64_t>(span.position, scored_); position < end; ++position) {
    add(position + 1, request_.prompt[position + 1], false);
  }
  if (sequence.cached() < sequence.length()) return;
  for (int64_t draft_token = 0; draft_token < std::ssize(draft_tokens_); ++draft_token, ++sequence.unknown)
    add(sequence.length(), -1, true);
  add(sequence.length(), -1, false);
  if (search_) return;  // beams wait for the host's choice
  sequence.last_sample = static_cast<int32_t>(plan.samples.size()) - 1;
  ++sequence.unknown;
}

bool Job::absorb(const PendingSample& pending, Choice chosen, const StepChoices& result, Update& update) {
  if (is_over() || pending.epoch != epoch_) return false;
  const std::span<const Choice> alternatives =
      result.alternatives.subspan(pending.first_alternative, pending.alternatives);
  if (std::isnan(chosen.log_probability)) {
    update.finish = Finish::not_finite;
  } else if (search_) {
    if (search_->offer(pending.sequence, alternatives)) advance_beams(update);
  } else if (pending.scores_prompt) {
    update.prompt_tokens.push_back({chosen, {alternatives.begin(), alternatives.end()}});
    ++scored_;
  } else if (guide_ && !guide_->mask(pending.drafted).allows_any) {
    update.finish = Finish::dead_end;
  } else {
    drafter_.observe(sequences_.front().tokens, chosen.id);
    absorb_token({chosen, {alternatives.begin(), alternatives.end()}}, update);
  }
  const bool confirms = pending.draft_token >= 0 && result.tokens[pending.draft_token] == chosen.id;
  if (update.finish != Finish::not_yet) {
    end();
  } else if (pending.draft_token >= 0 && !confirms) {
    ++epoch_;  // the later samples followed a wrong token
    sequences_.front().rewind(std::ssize(sequences_.front().tokens) - 1);
  } else if (pending.draft_token < 0 && pending.drafted > 0) {
    sequences_.front().settle_drafts();
  }
  if (!is_over() && has_yet_to_switch_rope() && std::ssize(sequences_.front().tokens) > limits_.rope.original_context) {
    least_length_ = std::ssize(sequences_.front().tokens);
    for (Sequence& sequence : sequences_) sequence.move_to_scope(cache_scope());
  }
  return confirms;
}

void Job::absorb_token(Token token, Update& update) {
  Sequence& sequence = sequences_.front();
  sequence.tokens.push_back(token.id);
  --sequence.unknown;
  if (guide_) guide_->add_output(token.id);
  is_postponed_ = false;
  if (std::ssize(sequence.tokens) - prompt_length() == most_tokens()) update.finish = Finish::length;
  if (request_.max_tokens == 0) return;
  if (std::ranges::find(request_.end_tokens, token.id) != request_.end_tokens.end()) update.finish = Finish::end_token;
  update.tokens.push_back(std::move(token));
}

void Job::advance_beams(Update& update) {
  BeamSearch& search = search_.value();
  const std::vector<BeamSearch::Branch> branches = search.advance();
  if (branches.empty()) update = search.best();
  std::vector<Sequence> next;
  next.reserve(branches.size());
  for (const BeamSearch::Branch& branch : branches) {
    next.emplace_back(sequences_[branch.parent]).tokens.push_back(branch.token);
  }
  sequences_ = std::move(next);
}

bool Job::postpone(PendingSample& pending) {
  const bool counts = !is_over() && std::exchange(pending.epoch, -1) == epoch_;
  if (!counts || std::exchange(awaits_mask_, true)) return false;
  is_postponed_ = true;
  sequences_.front().rewind(std::ssize(sequences_.front().tokens) - 1);
  return true;
}

bool Job::awaits_mask() { return awaits_mask_ = awaits_mask_ && !is_over() && guide_->is_busy(); }

void Job::end() {
  sequences_.clear();
  if (guide_) guide_->close();
}

void Job::pause() {
  awaits_mask_ = false;
  ++epoch_;
  if (search_) search_->forget_offers();
  for (Sequence& sequence : sequences_) sequence.drop_pages();
}

}  // namespace octavo
