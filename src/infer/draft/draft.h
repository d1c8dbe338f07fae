#pragma once

// Speculative decoding. A small model drafts a sequence's next tokens, and the large one reads them all in one step.
//
// The large model still makes every sample, with the noise that the seed gives that place, and a draft token counts
// only if it equals the sample. So the output is the one that it gives alone. The draft samples with the same noise,
// which makes the two agree about as often as their distributions allow.

#include <unordered_map>

#include "infer/runner.h"

namespace octavo {

/// Runs a draft model or a draft head, whose cache has its pages numbered like the model's. The two may pad one
/// vocabulary to different sizes.
///
/// A draft model reads a step's tokens before the model does. A head needs the model's hidden states, so it reads them
/// afterwards, while the host plans the next step.
class Draft {
 public:
  /// Keeps references to both.
  Draft(Runner& draft, const Runner& model) : draft_(draft), model_(model) {}

  /// Fills in the plan's draft tokens, as far as they are likely to be accepted. Returns how many for each span.
  std::vector<int32_t> propose(StepPlan& plan);
  /// Call it once the model has queued all of the plan.
  void follow(const StepPlan& plan);

 private:
  StepPlan first_pass(const StepPlan& plan) const;
  StepPlan later_pass(const StepPlan& plan, std::span<const int32_t> lengths, int32_t index) const;
  /// Of the token before the span. It is lacking after a cached prefix, or if the span sat the last step out.
  int32_t state_before(const StepPlan& plan, const Span& span) const;

  Runner& draft_;
  const Runner& model_;
  Runner::States latest_ = Runner::States::even_step;
  std::unordered_map<int32_t, int32_t> state_rows_;  ///< by the slots of the last tokens of the latest step's spans
};

}  // namespace octavo
