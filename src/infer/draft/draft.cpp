#include "infer/draft/draft.h"

#include <algorithm>

#include "infer/schedule/drafter.h"

namespace octavo {
namespace {

int32_t within(int32_t id, int64_t vocabulary) { return id < vocabulary ? id : 0; }

/// Makes the pass choose a span's next draft token after its own last token.
void add_sample(StepPlan& pass, const StepPlan& plan, const Span& span, int32_t index) {
  SampleParams& sample = pass.samples.emplace_back(plan.samples[span.first_sample + index]);
  sample.alternatives = 0;
  pass.sample_tokens.push_back(static_cast<int32_t>(pass.tokens.size()) - 1);
}

/// Of the same sequence, at the end of the pass.
void add_span(StepPlan& pass, Span span, int32_t position, int32_t count) {
  span.first = static_cast<int32_t>(pass.tokens.size());
  span.count = count;
  span.position = position;
  span.draft_tokens = span.stops = span.first_stop = 0;
  pass.spans.push_back(span);
}

/// The pass's last span takes the slots that the plan's has for the same tokens.
void follow_states(StepPlan& pass, const StepPlan& plan, const Span& whole) {
  Span& part = pass.spans.back();
  const int32_t skipped = part.position - whole.position;
  part.first_stop = static_cast<int32_t>(pass.state_stops.size());
  for (const StateStop& stop : plan.stops_of(whole)) {
    if (stop.tokens == skipped) part.state = stop.slot;
    if (stop.tokens <= skipped || stop.tokens > skipped + part.count) continue;
    pass.state_stops.push_back({stop.tokens - skipped, stop.slot});
    ++part.stops;
  }
}

/// With the plan's pages, and no tokens yet.
StepPlan pass_over(const StepPlan& plan) {
  return {.copies = plan.copies, .frame_copies = plan.frame_copies, .page_lists = plan.page_lists};
}

/// Ends the chains that would gain too little by more than `length` tokens, of which the last is still being drafted.
void end_unlikely_chains(const StepPlan& plan, std::span<int32_t> lengths, int32_t length) {
  // A pass delays every request by about this share of the time that a token takes.
  constexpr double kCostOfPass = 0.25;
  double gain = 0;
  for (size_t chain = 0; chain < lengths.size(); ++chain) {
    if (lengths[chain] <= length) continue;
    const double chance = plan.spans[chain].drafter->chance_with(2);
    if (chance >= Drafter::kLeastChance) {
      gain += chance;
    } else {
      lengths[chain] = length;
    }
  }
  const auto chains = std::ranges::count_if(lengths, [](int32_t own) { return own > 0; });
  if (gain >= kCostOfPass * static_cast<double>(chains)) return;
  for (int32_t& own : lengths) own = std::min(own, length);
}

}  // namespace

int32_t Draft::state_before(const StepPlan& plan, const Span& span) const {
  const auto found =
      span.position > 0 ? state_rows_.find(slot_in(plan, span.table, span.position - 1)) : state_rows_.end();
  return found == state_rows_.end() ? -1 : found->second;
}

/// Reads the tokens that are known.
StepPlan Draft::first_pass(const StepPlan& plan) const {
  StepPlan pass = pass_over(plan);
  const bool is_head = draft_.is_draft_head();
  for (const Span& span : plan.spans) {
    if (span.drafter == nullptr || (is_head && span.draft_tokens == 0)) continue;
    const int32_t behind = span.unread >= 0 && !is_head && !draft_.is_recurrent() ? 1 : 0;
    const int32_t known = span.count - span.draft_tokens;
    add_span(pass, span, span.position - behind, behind + known);
    if (draft_.is_recurrent()) follow_states(pass, plan, span);
    if (behind > 0) pass.tokens.push_back(within(span.unread, draft_.vocabulary()));
    for (int32_t i = 0; i < known; ++i) pass.tokens.push_back(within(plan.tokens[span.first + i], draft_.vocabulary()));
    if (is_head) pass.state_rows.push_back(state_before(plan, span));
    if (span.draft_tokens > 0) add_sample(pass, plan, span, 0);
  }
  return pass;
}

/// Reads what the pass before it chose. A recurrent draft reads even its last token, for the state after it.
StepPlan Draft::later_pass(const StepPlan& plan, std::span<const int32_t> lengths, int32_t index) const {
  StepPlan pass;
  int32_t earlier_samples = 0;
  for (size_t chain = 0; chain < lengths.size(); ++chain) {
    const Span& span = plan.spans[chain];
    const int32_t length = lengths[chain];
    if (length > index || (length == index && draft_.is_recurrent())) {
      add_span(pass, span, span.position + index, 1);
      if (draft_.is_recurrent()) follow_states(pass, plan, span);
      pass.tokens.push_back(~earlier_samples);
      if (draft_.is_draft_head()) pass.state_rows.push_back(draft_.first_row_of(Runner::States::own) + earlier_samples);
      if (length > index) add_sample(pass, plan, span, index);
    }
    if (length >= index) ++earlier_samples;
  }
  if (!pass.empty()) pass.page_lists = plan.page_lists;
  return pass;
}

/// Each pass is queued before the one before it has its result, so that the device never waits for the host.
std::vector<int32_t> Draft::propose(StepPlan& plan) {
  while (draft_.under_way() > 0) draft_.collect();  // what `follow` queued
  std::vector<int32_t> lengths(plan.spans.size());
  std::ranges::transform(plan.spans, lengths.begin(), &Span::draft_tokens);
  if (const StepPlan first = first_pass(plan); !first.empty()) draft_.launch(first);
  for (int32_t index = 0; draft_.under_way() > 0; ++index) {
    end_unlikely_chains(plan, lengths, index + 1);
    if (const StepPlan next = later_pass(plan, lengths, index + 1); !next.empty()) draft_.launch(next);
    auto chosen = draft_.collect().chosen.begin();
    for (size_t chain = 0; chain < lengths.size(); ++chain) {
      if (lengths[chain] <= index) continue;
      const Span& span = plan.spans[chain];
      plan.tokens[span.first + 1 + index] = within(chosen->id, model_.vocabulary());
      span.drafter->extend_chain(*chosen++);
    }
  }
  for (size_t chain = 0; chain < lengths.size(); ++chain) {
    if (lengths[chain] > 0) lengths[chain] = plan.spans[chain].drafter->worth_verifying();
  }
  return lengths;
}

void Draft::follow(const StepPlan& plan) {
  if (!draft_.is_draft_head()) return;
  using enum Runner::States;
  latest_ = latest_ == even_step ? odd_step : even_step;
  StepPlan pass = pass_over(plan);
  std::unordered_map<int32_t, int32_t> state_rows;
  for (const Span& span : plan.spans) {
    if (span.drafter == nullptr) continue;
    add_span(pass, span, span.position, span.count);
    int32_t state = state_before(plan, span);
    for (int32_t i = 0; i < span.count; ++i) {
      pass.tokens.push_back(within(plan.tokens[span.first + i], draft_.vocabulary()));
      pass.state_rows.push_back(state);
      state = draft_.first_row_of(latest_) + model_.rows_of_tokens()[span.first + i];
      if (i + span.draft_tokens + 1 >= span.count) state_rows[slot_in(plan, span.table, span.position + i)] = state;
    }
  }
  state_rows_ = std::move(state_rows);
  if (pass.empty()) return;
  draft_.read_states(model_, latest_);
  draft_.launch(pass);
}

}  // namespace octavo
