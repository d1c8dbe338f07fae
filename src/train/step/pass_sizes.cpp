#include "train/step/pass_sizes.h"

#include <algorithm>

namespace octavo {
namespace {

/// Each has GEMMs to time and graphs to record before the first step.
constexpr int64_t kSizes = 8;
constexpr int64_t kRowsInTile = 128;

}  // namespace

PassSizes::PassSizes(const Model& model, const BatchShape& shape, bool has_smaller, RecomputePlan recompute,
                     Memory& memory, const TrainingAids& aids) {
  Arena& arena = memory[Use::activations];
  const int64_t start = arena.used();
  passes_.emplace_back(model, shape, recompute, memory, aids);
  const int64_t end = arena.used();
  for (int64_t parts = kSizes - 1; has_smaller && parts > 0; --parts) {
    const int64_t tokens = round_up(ceil_div(shape.tokens * parts, kSizes), kRowsInTile);
    if (tokens >= passes_.back().shape().tokens) continue;
    arena.rewind(start);
    const BatchShape smaller{tokens, std::min(shape.longest, tokens), std::min(shape.documents, tokens), false};
    passes_.emplace_back(model, smaller, recompute, memory, aids);
  }
  arena.rewind(end);
}

const Pass& PassSizes::fitting(const Batch& batch) const {
  if (passes_.size() == 1) return largest();
  const int64_t tokens = largest().mesh().all.ranks().largest(std::ssize(batch.tokens));
  const auto holds = [&](const Pass& pass) { return pass.shape().tokens >= tokens; };
  return *std::prev(std::partition_point(std::next(passes_.begin()), passes_.end(), holds));
}

}  // namespace octavo
