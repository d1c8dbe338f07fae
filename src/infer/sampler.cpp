#include "infer/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/error.h"
#include "core/random.h"

namespace octavo {
namespace {

/// The ids that top-k leaves. The likeliest come first wherever the order matters.
std::vector<int32_t> candidates(std::span<const float> logits, const Sampling& sampling) {
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (sampling.top_k == 0 && sampling.top_p >= 1) return ids;
  const int64_t count = sampling.top_k > 0 ? std::min<int64_t>(sampling.top_k, std::ssize(ids)) : std::ssize(ids);
  std::partial_sort(ids.begin(), ids.begin() + count, ids.end(),
                    [&](int32_t a, int32_t b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  ids.resize(count);
  return ids;
}

int32_t draw_id(std::span<const float> logits, double highest, const Sampling& sampling, int64_t draw) {
  const std::vector<int32_t> ids = candidates(logits, sampling);
  std::vector<double> running;
  running.reserve(ids.size());
  double total = 0;
  for (const int32_t id : ids) running.push_back(total += std::exp((logits[id] - highest) / sampling.temperature));
  const auto last = std::lower_bound(running.begin(), running.end(), sampling.top_p * total);
  const double point = random_uniform(random_key(sampling.seed, RandomUse::sampling), draw) * *last;
  return ids[std::upper_bound(running.begin(), last, point) - running.begin()];
}

}  // namespace

Choice sample(std::span<const float> logits, const Sampling& sampling, int64_t draw) {
  const auto best = std::max_element(logits.begin(), logits.end());
  const double highest = *best;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  if (!std::isfinite(total))
    fail("the model's output is not finite; its weights are damaged, or its training diverged");
  const int32_t id = sampling.temperature == 0 ? static_cast<int32_t>(best - logits.begin())
                                               : draw_id(logits, highest, sampling, draw);
  return {id, logits[id] - highest - std::log(total)};
}

}  // namespace octavo
