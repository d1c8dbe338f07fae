#pragma once

// The router's arithmetic for one token, which both back ends compile.

#include "ops/experts.h"

namespace octavo {

/// The threads that share out a token's experts. This is the team of one.
struct Alone {
  static constexpr int kSize = 1;

  OCTAVO_PORTABLE static int member() { return 0; }
  OCTAVO_PORTABLE static float largest(float own) { return own; }
  OCTAVO_PORTABLE static int32_t least(int32_t own) { return own; }
  template <class Number>
  OCTAVO_PORTABLE static Number sum(Number own) {
    return own;
  }
};

/// A token's scores, before any division by their sum. The whole team makes every call.
template <class Team>
class TokenScores {
 public:
  OCTAVO_PORTABLE TokenScores(const Tensor& logits, int64_t token, RouterScores kind)
      : logits_(static_cast<const float*>(logits.data) + token * logits.stride),
        count_(logits.cols),
        is_softmax_(kind == RouterScores::softmax) {
    for (int64_t expert = Team::member(); expert < count_; expert += Team::kSize)
      largest_ = fmaxf(largest_, logits_[expert]);
    largest_ = Team::largest(largest_);
  }

  OCTAVO_PORTABLE float operator[](int64_t expert) const {
    return is_softmax_ ? expf(logits_[expert] - largest_) : sigmoid(logits_[expert]);
  }
  /// Of the score's logarithm, in the logit.
  OCTAVO_PORTABLE float slope(int64_t expert) const { return is_softmax_ ? 1 : sigmoid(-logits_[expert]); }
  /// What the choice goes by. NaN comes last, so that even a broken row gets experts that exist.
  OCTAVO_PORTABLE float merit(int64_t expert, const float* bias) const {
    return fmaxf(bias != nullptr ? (*this)[expert] + bias[expert] : logits_[expert], -INFINITY);
  }

  OCTAVO_PORTABLE float sum() const {
    float total = 0;
    for (int64_t expert = Team::member(); expert < count_; expert += Team::kSize) total += (*this)[expert];
    return Team::sum(total) + kLeastSum;
  }

  /// What the scores of the `chosen` experts are divided by.
  OCTAVO_PORTABLE float divisor(const RouterRule& rule, const int32_t* chosen) const {
    if (!rule.renormalizes) return is_softmax_ ? sum() : 1;
    float total = kLeastSum;
    for (int64_t k = 0; k < rule.top_k; ++k) total += (*this)[chosen[k]];
    return total;
  }

 private:
  static constexpr float kLeastSum = 1e-20F;  ///< sigmoids may all be zero

  const float* logits_;
  int64_t count_;
  bool is_softmax_;
  float largest_ = -INFINITY;
};

/// Every member writes the same choices, and so can read its own.
template <class Team = Alone>
OCTAVO_PORTABLE void route_token(const RouteTokens& op, int64_t token) {
  const RouterRule& rule = op.out.rule;
  int32_t* chosen = static_cast<int32_t*>(op.out.experts.data) + token * rule.top_k;
  float* weights = static_cast<float*>(op.out.weights.data) + token * rule.top_k;
  const auto* ids = static_cast<const int32_t*>(op.row_ids.data);
  if ((op.live_rows != nullptr && token >= *op.live_rows) || (ids != nullptr && ids[token] < 0)) {
    for (int64_t k = 0; k < rule.top_k; ++k) {
      chosen[k] = -1;
      weights[k] = 0;
    }
    return;
  }
  const TokenScores<Team> scores(op.logits, token, rule.scores);
  int32_t last = -1;
  float last_merit = INFINITY;
  for (int64_t k = 0; k < rule.top_k; ++k) {  // each takes the best of those that rank behind the last
    int32_t best = INT32_MAX;
    float best_merit = -INFINITY;
    for (int32_t expert = Team::member(); expert < rule.experts; expert += Team::kSize) {
      const float merit = scores.merit(expert, static_cast<const float*>(op.bias.data));
      const bool is_left = merit < last_merit || (merit == last_merit && expert > last);
      if (!is_left || (best < expert && merit <= best_merit)) continue;
      best = expert;
      best_merit = merit;
    }
    last_merit = Team::largest(best_merit);
    chosen[k] = last = Team::least(best_merit == last_merit ? best : INT32_MAX);
  }
  const float divisor = scores.divisor(rule, chosen);
  for (int64_t k = Team::member(); k < rule.top_k; k += Team::kSize)
    weights[k] = rule.factor * (scores[chosen[k]] / divisor);
}

/// Calls `store(expert, gradient)` for each of a token's logits.
template <class Team = Alone, class Store>
OCTAVO_PORTABLE void route_token_backward(const RouteBackward& op, int64_t token, const Store& store) {
  const RouterRule& rule = op.routing.rule;
  const int32_t* chosen = static_cast<const int32_t*>(op.routing.experts.data) + token * rule.top_k;
  if (chosen[0] < 0) {
    for (int64_t expert = Team::member(); expert < rule.experts; expert += Team::kSize) store(expert, 0.0F);
    return;
  }
  const float* grads = static_cast<const float*>(op.choice_grads.data) + token * rule.top_k;
  const auto* counts = static_cast<const int32_t*>(op.routing.counts.data);
  const TokenScores<Team> scores(op.logits, token, rule.scores);
  const float divisor = scores.divisor(rule, chosen);
  float all_grads = 0;
  for (int64_t k = 0; k < rule.top_k; ++k) all_grads += grads[k];

  const float sum = scores.sum();
  int64_t choices = 0;
  float expected_count = 0;  // under this token's shares
  for (int64_t expert = Team::member(); expert < rule.experts; expert += Team::kSize) {
    choices += counts[expert];
    expected_count += scores[expert] / sum * static_cast<float>(counts[expert]);
  }
  expected_count = Team::sum(expected_count);
  const float tokens = static_cast<float>(Team::sum(choices)) / static_cast<float>(rule.top_k);
  const float balance = op.balance * static_cast<float>(rule.experts) / (tokens * tokens);

  for (int64_t expert = Team::member(); expert < rule.experts; expert += Team::kSize) {
    float grad = balance * (scores[expert] / sum) * (static_cast<float>(counts[expert]) - expected_count);
    bool is_in_divisor = !rule.renormalizes && rule.scores == RouterScores::softmax;
    for (int64_t k = 0; k < rule.top_k; ++k) {
      if (chosen[k] != expert) continue;
      grad += grads[k];
      is_in_divisor = is_in_divisor || rule.renormalizes;
    }
    if (is_in_divisor) grad -= all_grads * (scores[expert] / divisor);
    store(expert, grad * scores.slope(expert));
  }
}

/// `index` counts through the tokens' tiles, their rows and each row's choices.
OCTAVO_PORTABLE void tile_choice(const TileSlots& op, int64_t index) {
  const RouterRule& rule = op.routing.rule;
  const AdapterTile& tile = op.of_tokens.all[index / rule.top_k / kAdapterTileRows];
  const int64_t own_line = index / rule.top_k % kAdapterTileRows;
  if (own_line >= tile.count) return;
  const auto* experts = static_cast<const int32_t*>(op.routing.experts.data);
  const int64_t own = tile.rows[own_line] * rule.top_k + index % rule.top_k;
  AdapterTile& out = op.out[own] = {};
  if (tile.rank == 0 || experts[own] < 0) return;
  for (int64_t line = 0; line < tile.count; ++line) {
    for (int64_t choice = tile.rows[line] * rule.top_k; choice < (tile.rows[line] + 1) * rule.top_k; ++choice) {
      if (experts[choice] != experts[own]) continue;
      if (line < own_line) return;
      out.rows[out.count++] = static_cast<const int32_t*>(op.routing.slots.data)[choice];
    }
  }
  out.slot = static_cast<int32_t>(tile.slot * rule.experts + experts[own]);
  out.rank = tile.rank;
}

OCTAVO_PORTABLE void balance_expert(const BalanceBias& op, int64_t expert) {
  if (op.control->skipped != 0) return;
  const auto* loads = static_cast<const float*>(op.loads.data);
  double excess = 0;  // over the mean, times the number of experts
  for (int64_t other = 0; other < op.loads.cols; ++other) excess += static_cast<double>(loads[expert] - loads[other]);
  if (excess != 0) static_cast<float*>(op.bias.data)[expert] += excess > 0 ? -op.rate : op.rate;
}

}  // namespace octavo
