#pragma once

#include "octavo/generate.h"

namespace octavo::api {

/// Calls `visit` with each field of a v1::GenerateOptions that is in kSamplingOptions, and its name there.
template <class Options, class Visit>
void for_each_sampling_field(Options& options, const Visit& visit) {
  visit("temperature", options.temperature);
  visit("top_k", options.top_k);
  visit("top_p", options.top_p);
  visit("min_p", options.min_p);
  visit("repetition_penalty", options.repetition_penalty);
  visit("presence_penalty", options.presence_penalty);
  visit("frequency_penalty", options.frequency_penalty);
}

}  // namespace octavo::api
