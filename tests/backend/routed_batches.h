#pragma once

#include "backend/bench.h"

namespace octavo::testing {

using Ids = std::vector<int32_t>;

enum class Skew : uint8_t { none, all_to_the_same, broken };

struct RoutedBatch {
  RouterRule rule{7, 3};
  int64_t tokens = 301;
  int32_t live = 290;
  int64_t unit = 16;
  Skew skew = Skew::none;
  bool has_bias = false;
};

inline std::vector<RoutedBatch> routed_batches() {
  return {{},
          {.rule = {130, 8, RouterScores::softmax, false}, .tokens = 3, .live = 3, .unit = 1},
          {.rule = {5, 5, RouterScores::sigmoid, false, 2}, .tokens = 33, .live = 33, .unit = 1},
          {.rule = {9, 2, RouterScores::sigmoid, true, 2.5}, .tokens = 70, .live = 61, .unit = 128, .has_bias = true},
          {.tokens = 131, .live = 131, .skew = Skew::all_to_the_same},
          {.tokens = 20, .live = 0}};
}

inline Ids ids_in(const Bench& bench, const Tensor& ids) {
  return bench.backend().download(ids.as<int32_t>(), ids.cols);
}

/// Routes and sorts.
inline RouteTokens route_on(Bench& bench, const RoutedBatch& batch) {
  const int64_t experts = batch.rule.experts;
  const int64_t choices = batch.tokens * batch.rule.top_k;
  Floats logits = bench.read(bench.random(DType::f32, batch.tokens, experts));
  for (int64_t index = 0; index < std::ssize(logits); ++index) {
    if (batch.skew == Skew::all_to_the_same) logits[index] = index % experts < 2 ? -1 : 0;
    if (batch.skew == Skew::broken && index % 5 > 0) logits[index] = std::array{NAN, INFINITY, -INFINITY}.at(index % 3);
  }
  const auto ids = [&](int64_t count) { return bench.ids(Ids(count, INT32_MAX)); };
  const RouteTokens op{bench.of(DType::f32, batch.tokens, logits),
                       batch.has_bias ? bench.random(DType::f32, 1, experts) : Tensor{},
                       {batch.rule, batch.unit, ids(choices), bench.empty(DType::f32, 1, choices), ids(choices),
                        ids(Routing::most_slots(batch.rule, batch.tokens, batch.unit)), ids(experts), ids(experts + 1)},
                       bench.put(Ids{batch.live})};
  bench.run(op);
  bench.run(SortByExpert{op.out});
  return op;
}

}  // namespace octavo::testing
