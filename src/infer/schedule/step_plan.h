#pragma once

// What passes between the scheduler and whatever runs the model.

#include <span>
#include <vector>

#include "ops/paged.h"
#include "ops/sample.h"

namespace octavo {

constexpr int64_t kMostCandidates = 32;  ///< alternatives of one sample
constexpr int64_t kMostDraftTokens = 7;

/// The most that one step holds.
struct StepLimits {
  int64_t tokens = 0;
  int64_t sequences = 0;     ///< no more than `tokens`
  int64_t listed_pages = 0;  ///< over all its sequences, which may share them
  int64_t draft_tokens = 0;  ///< of a draft model, in one span
};

/// Tokens that continue one sequence.
struct Span {
  int32_t first = 0;  ///< in StepPlan::tokens
  int32_t count = 0;
  int32_t position = 0;
  int32_t table = 0;  ///< where the sequence's pages start in StepPlan::page_lists
  int32_t draft_tokens =
      0;  ///< its last so many tokens are for a draft model to fill in, and each has a sample before it
  int32_t first_sample = 0;
  int32_t unread = -1;  ///< the token before it, if the draft model has yet to read that
};

/// One forward pass.
struct StepPlan {
  std::vector<PageCopy> copies;  ///< which come first
  std::vector<int32_t> tokens;   ///< see PlaceTokens
  std::vector<Span> spans;
  std::vector<int32_t> page_lists;
  std::vector<SampleParams> samples;
  std::vector<int32_t> sample_tokens;  ///< for each sample, the token after which it chooses
  int32_t alternatives = 0;            ///< of all samples

  bool empty() const { return tokens.empty(); }
};

struct StepChoices {
  std::span<const Choice> chosen;
  std::span<const Choice> alternatives;
  std::span<const int32_t> tokens;  ///< the plan's, if it had draft tokens
};

}  // namespace octavo
