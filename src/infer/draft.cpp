#include "infer/draft.h"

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
  span.draft_tokens = 0;
  pass.spans.push_back(span);
}

/// Reads all the tokens that are known.
StepPlan first_pass(const StepPlan& plan, int64_t vocabulary) {
  StepPlan pass{.copies = plan.copies, .frame_copies = plan.frame_copies, .page_lists = plan.page_lists};
  for (const Span& span : plan.spans) {
    const int32_t behind = span.unread >= 0 ? 1 : 0;
    const int32_t known = span.count - span.draft_tokens;
    add_span(pass, span, span.position - behind, behind + known);
    if (behind > 0) pass.tokens.push_back(within(span.unread, vocabulary));
    for (int32_t i = 0; i < known; ++i) pass.tokens.push_back(within(plan.tokens[span.first + i], vocabulary));
    if (span.draft_tokens > 0) add_sample(pass, plan, span, 0);
  }
  return pass;
}

/// Reads what the pass before it chose.
StepPlan later_pass(const StepPlan& plan, int32_t index) {
  StepPlan pass;
  int32_t earlier_samples = 0;
  for (const Span& span : plan.spans) {
    if (span.draft_tokens > index) {
      add_span(pass, span, span.position + index, 1);
      pass.tokens.push_back(~earlier_samples);
      add_sample(pass, plan, span, index);
    }
    if (span.draft_tokens >= index) ++earlier_samples;
  }
  if (!pass.empty()) pass.page_lists = plan.page_lists;
  return pass;
}

}  // namespace

void propose(Runner& draft, int64_t vocabulary, StepPlan& plan) {
  draft.launch(first_pass(plan, draft.vocabulary()));
  for (int32_t index = 0; draft.under_way() > 0; ++index) {
    if (const StepPlan next = later_pass(plan, index + 1); !next.empty()) draft.launch(next);
    auto chosen = draft.collect().chosen.begin();
    for (const Span& span : plan.spans) {
      if (span.draft_tokens > index) plan.tokens[span.first + 1 + index] = within(chosen++->id, vocabulary);
    }
  }
}

}  // namespace octavo
