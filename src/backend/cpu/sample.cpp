#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

using Logits = std::span<const float>;

float log_sum_of(Logits logits) {
  const float highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  return highest + static_cast<float>(std::log(total));
}

void write_likeliest(Logits logits, float log_sum, std::span<Choice> out) {
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::partial_sort(ids, ids.begin() + std::ssize(out), [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  for (size_t rank = 0; rank < out.size(); ++rank) out[rank] = {ids[rank], logits[ids[rank]] - log_sum};
}

void penalize(const Sample& op, const SampleParams& params, Row logits) {
  std::map<int32_t, int32_t> counts;
  for (int64_t position = 0; position < params.length; ++position) {
    const void* slot = op.contents.at(op.page_lists[params.table + position / kPageSize], position % kPageSize);
    counts[*static_cast<const int32_t*>(slot)] += position >= params.prompt_length ? 1 : 0;
  }
  for (const auto& [id, count] : counts) logits[id] = params.sampling.penalize(logits[id], count);
}

void steer(const Sample& op, const Steering& steering, Row logits) {
  for (const auto& [id, value] : std::span(op.biases + steering.first_bias, steering.biases)) logits[id] += value;
  if (steering.mask < 0) return;
  const auto* words = static_cast<const uint32_t*>(op.masks.at(steering.mask));
  for (size_t id = 0; id < logits.size(); ++id) {
    if ((words[id / 32] >> id % 32 & 1) == 0) logits[id] = -INFINITY;
  }
}

/// The lowest logit that top_k and top_p keep.
float lowest_kept(Logits logits, const Sampling& sampling) {
  if (sampling.top_k == 0 && sampling.top_p >= 1) return -INFINITY;
  std::vector<float> sorted(logits.begin(), logits.end());
  std::ranges::sort(sorted, std::greater());
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(sorted)) {
    sorted.erase(std::ranges::upper_bound(sorted, sorted[sampling.top_k - 1], std::greater()), sorted.end());
  }
  const auto weight = [&](float logit) { return double{std::exp((logit - sorted[0]) / sampling.temperature)}; };
  double total = 0;
  for (const float logit : sorted) total += weight(logit);
  double above = 0;
  for (size_t rank = 0; sampling.top_p < 1 && rank < sorted.size(); ++rank) {
    above += weight(sorted[rank]);
    if (above >= sampling.top_p * total) return sorted[rank];
  }
  return sorted.back();
}

int32_t choose(Logits logits, const SampleParams& params) {
  auto chosen = static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  if (params.sampling.temperature == 0 || logits[chosen] == -INFINITY) return chosen;
  const float highest = logits[chosen];
  const float lowest = lowest_kept(logits, params.sampling);
  const float least_log_weight = std::log(params.sampling.min_p);
  float best = -INFINITY;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    const float log_weight = (logits[id] - highest) / params.sampling.temperature;
    if (logits[id] < lowest || log_weight < least_log_weight) continue;
    if (const float score = log_weight + params.noise(id); score > best) {
      best = score;
      chosen = id;
    }
  }
  return chosen;
}

}  // namespace

void execute(const Sample& op) {
  parallel_for(op.logits.rows, [&](int64_t row) {
    const SampleParams& params = op.params[row];
    if (params.table < 0) return;
    const std::span logits(static_cast<float*>(op.logits.at(row)), op.logits.cols);
    const float log_sum = log_sum_of(logits);
    if (!is_finite(log_sum)) {
      op.chosen[row] = {0, NAN};
      return;
    }
    for (const int32_t id : std::span(op.suppressed, params.suppressed)) {
      if (id < op.logits.cols) logits[id] = -INFINITY;
    }
    if (params.alternatives > 0) {
      write_likeliest(logits, log_sum, std::span(op.alternatives + params.first_alternative, params.alternatives));
    }
    int32_t id = params.forced;
    if (id < 0) {
      std::vector<float> adjusted(logits.begin(), logits.end());
      if (params.sampling.has_penalties()) penalize(op, params, adjusted);
      if (op.steering != nullptr) steer(op, op.steering[row], adjusted);
      id = choose(adjusted, params);
    }
    op.chosen[row] = {id, logits[id] - log_sum};
  });
}

void execute(const PlaceTokens& op) {
  for (int64_t row = 0; row < op.tokens.cols; ++row) {
    int32_t& token = op.tokens.as<int32_t>()[row];
    if (token < 0) token = op.chosen[~token].id;
    if (const int32_t slot = op.slots.as<int32_t>()[row]; slot >= 0) op.contents.as<int32_t>()[slot] = token;
  }
}

void execute(const LocalIds& op) {
  for (int64_t row = 0; row < op.ids.cols; ++row) {
    const int32_t id = op.ids.as<int32_t>()[row] - op.first;
    op.out.as<int32_t>()[row] = id >= 0 && id < op.count ? id : -1;
  }
}

}  // namespace octavo::cpu
