#pragma once

// Speculative decoding. A small model drafts a sequence's next tokens, and the large one reads them all in one step.
//
// The large model still makes every sample, with the noise that the seed gives that place, and a draft token counts
// only if it equals the sample. So the output is the one that it gives alone. The draft samples with the same noise,
// which makes the two agree about as often as their distributions allow.

#include "infer/runner.h"

namespace octavo {

/// Brings the draft's cache, whose pages are numbered like the model's, up to date with the plan, and fills in the
/// plan's draft tokens. The two may pad one vocabulary to different sizes.
void propose(Runner& draft, int64_t vocabulary, StepPlan& plan);

}  // namespace octavo
