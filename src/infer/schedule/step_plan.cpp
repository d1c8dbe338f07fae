#include "infer/schedule/step_plan.h"

#include <numeric>
#include <utility>

namespace octavo {

StepPlan::Moves StepPlan::cut_drafts(std::span<const int32_t> kept) {
  Moves moves{std::vector<int32_t>(tokens.size(), -1)};
  int32_t dropped = 0;  // tokens, and as many samples
  for (size_t index = 0; index < spans.size(); ++index) {
    Span& span = spans[index];
    const int32_t spare = std::exchange(span.draft_tokens, kept[index]) - kept[index];
    span.count -= spare;
    if (span.stops > 0) span.stops -= spare;
    const auto own = std::span(moves.tokens).subspan(span.first, span.count);
    span.first -= dropped;
    span.first_sample -= dropped;
    std::iota(own.begin(), own.end(), span.first);
    dropped += spare;
  }
  int32_t next = 0;
  for (int32_t& token : sample_tokens) {
    token = moves.tokens[token];
    moves.samples.push_back(token < 0 ? -1 : next++);
  }
  move_to_places(tokens, moves.tokens);
  move_to_places(samples, moves.samples);
  move_to_places(sample_tokens, moves.samples);
  for (SteeredSample& one : steered) one.sample = moves.samples[one.sample];
  std::erase_if(steered, [](const SteeredSample& one) { return one.sample < 0; });
  return moves;
}

}  // namespace octavo
