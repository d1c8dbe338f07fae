#include <map>
#include <numeric>

#include "backend/routed_batches.h"

namespace octavo::testing {
namespace {

class ExpertsTest : public OnEachDevice {};

TEST_P(ExpertsTest, ATokenTakesItsBestExpertsAndTheBiasOnlyChooses) {
  for (const RoutedBatch& batch : routed_batches()) {
    Bench bench(backend());
    const RouteTokens op = route_on(bench, batch);
    const RouterRule& rule = batch.rule;
    const Floats logits = bench.read(op.logits);
    const Floats bias = op.bias ? bench.read(op.bias) : Floats(rule.experts);
    const bool is_softmax = rule.scores == RouterScores::softmax;
    Ids experts(op.out.experts.cols, -1);
    Floats weights(experts.size());
    for (int64_t token = 0; token < batch.live; ++token) {
      const auto score = [&](int32_t expert) {
        const double power = std::exp(double{logits[token * rule.experts + expert]});
        return is_softmax ? power : power / (1 + power);
      };
      Ids order(rule.experts);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), [&](int32_t expert) { return score(expert) + bias[expert]; });
      double sum = 0;
      for (int64_t k = 0; k < (rule.renormalizes ? rule.top_k : rule.experts); ++k) sum += score(order[k]);
      if (!rule.renormalizes && !is_softmax) sum = 1;
      for (int64_t k = 0; k < rule.top_k; ++k) {
        experts[token * rule.top_k + k] = order[k];
        weights[token * rule.top_k + k] = static_cast<float>(rule.factor * score(order[k]) / sum);
      }
    }
    EXPECT_EQ(ids_in(bench, op.out.experts), experts);
    EXPECT_LT(relative_error(bench.read(op.out.weights), weights), 1e-5);
  }
}

TEST_P(ExpertsTest, ARowWithANegativeIdChoosesNoExpert) {
  Bench bench(backend());
  RouteTokens op = route_on(bench, {.rule = {7, 2}, .tokens = 3, .live = 3});
  Ids expected = ids_in(bench, op.out.experts);
  expected[2] = expected[3] = -1;
  op.row_ids = bench.ids({0, -1, 5});
  bench.run(op);
  EXPECT_EQ(ids_in(bench, op.out.experts), expected);
}

TEST_P(ExpertsTest, EveryChoiceGetsASlotOfItsExpertEvenFromBrokenLogits) {
  std::vector<RoutedBatch> batches = routed_batches();
  batches.push_back({.skew = Skew::broken});
  batches.push_back({.rule = {67, 5}, .tokens = 2711, .live = 2690, .unit = 128});
  for (const RoutedBatch& batch : batches) {
    Bench bench(backend());
    const Routing routing = route_on(bench, batch).out;
    const Ids experts = ids_in(bench, routing.experts);
    Ids choices;
    Ids slots(experts.size(), -1);
    Ids counts;
    Ids offsets{0};
    for (int32_t expert = 0; expert < batch.rule.experts; ++expert) {
      for (int32_t choice = 0; choice < std::ssize(experts); ++choice) {
        if (experts[choice] != expert) continue;
        slots[choice] = static_cast<int32_t>(choices.size());
        choices.push_back(choice);
      }
      counts.push_back(static_cast<int32_t>(choices.size()) - offsets.back());
      choices.resize(round_up(std::ssize(choices), batch.unit), -1);
      offsets.push_back(static_cast<int32_t>(choices.size()));
    }
    ASSERT_LE(std::ssize(choices), routing.choices.cols);
    choices.resize(routing.choices.cols, -1);
    EXPECT_EQ(std::accumulate(counts.begin(), counts.end(), 0), batch.live * batch.rule.top_k);
    EXPECT_LE(std::ranges::max(counts), batch.live);
    EXPECT_EQ(ids_in(bench, routing.counts), counts);
    EXPECT_EQ(ids_in(bench, routing.offsets), offsets);
    EXPECT_EQ(ids_in(bench, routing.choices), choices);
    EXPECT_EQ(ids_in(bench, routing.slots), slots);
  }
}

TEST_P(ExpertsTest, DispatchAndCombineGiveEachTokenBackTimesItsWeights) {
  for (const RoutedBatch& batch : routed_batches()) {
    for (const auto& [dtype, cols] : {std::pair{DType::bf16, 264}, {DType::bf16, 37}, {DType::f32, 67}}) {
      for (const bool weighs_first : {false, true}) {
        Bench bench(backend());
        const Routing routing = route_on(bench, batch).out;
        const Tensor x = bench.random(dtype, batch.tokens, cols);
        const Tensor sorted = bench.empty(dtype, routing.choices.cols, cols);
        const Tensor out = bench.random(dtype, batch.tokens, cols);
        Floats expected = bench.read(out);
        bench.run(Dispatch{x, routing, weighs_first, {sorted}, routing.live_slots()});
        bench.run(Combine{sorted, routing, !weighs_first, out, out});
        const Floats values = bench.read(x);
        const Floats weights = bench.read(routing.weights);
        for (int64_t index = 0; index < std::ssize(values); ++index) {
          for (int64_t k = 0; k < batch.rule.top_k; ++k)
            expected[index] += weights[index / cols * batch.rule.top_k + k] * values[index];
        }
        EXPECT_LT(relative_error(bench.read(out), expected), tolerance_of(dtype));
        const Floats rows = bench.read(sorted);
        EXPECT_EQ(std::ssize(rows) - std::ranges::count(rows, 0.0F), batch.live * batch.rule.top_k * cols);
      }
    }
  }
}

void check_cast_of_experts(Backend& backend, int64_t rows, int64_t cols) {
  const Floats sizes{1, 1e-6F, 0, 300};
  Bench bench(backend);
  Floats values = bench.read(bench.random(DType::f32, rows * 4, cols));
  for (size_t index = 0; index < values.size(); ++index) values[index] *= sizes[index / (rows * cols)];
  const CastExperts op{bench.of(DType::bf16, rows * 4, values),
                       {.fp8 = bench.empty(DType::e4m3, rows * 4, cols),
                        .fp8_transposed = bench.empty(DType::e4m3, cols, rows * 4),
                        .blocks = Blocks::experts,
                        .block_scales = bench.empty(DType::f32, 1, 4)}};
  bench.run(op);
  const Floats scales = bench.read(op.out.block_scales);
  for (int64_t expert = 0; expert < 4; ++expert) {
    Floats codes = bench.read(op.out.fp8.slice_rows(expert * rows, rows));
    EXPECT_EQ(std::abs(std::ranges::max(codes, {}, [](float code) { return std::abs(code); })), expert == 2 ? 0 : 448);
    for (float& code : codes) code *= scales[expert];
    // Three bits of mantissa cost a normal sample 2.7%.
    EXPECT_LT(relative_error(codes, bench.read(op.x.slice_rows(expert * rows, rows))), 0.03);
  }
  const Tensor turned = bench.empty(DType::e4m3, cols, rows * 4);
  bench.run(Transpose{op.out.fp8, turned});
  EXPECT_EQ(bench.read(op.out.fp8_transposed), bench.read(turned));
}

TEST_P(ExpertsTest, EachExpertIsCastByItsOwnAmax) {
  check_cast_of_experts(backend(), 37, 300);
  check_cast_of_experts(backend(), 36, 304);
}

TEST_P(ExpertsTest, TheBiasMovesAgainstTheLoadUnlessTheStepIsSkipped) {
  for (const int32_t skipped : {0, 1}) {
    Bench bench(backend());
    const BalanceBias op{bench.of(DType::f32, 1, {0, 4, 9, 3}), 0.25,
                         bench.put(std::vector<StepControl>{{.skipped = skipped}}),
                         bench.of(DType::f32, 1, {1, 1, 1, -1})};
    bench.run(op);
    EXPECT_EQ(bench.read(op.bias), skipped != 0 ? (Floats{1, 1, 1, -1}) : (Floats{1.25, 1, 0.75, -0.75}));
  }
}

TEST_P(ExpertsTest, AChoicesGradientFromFp8IsThatOfTheValuesThatItStandsFor) {
  Bench bench(backend());
  const Routing routing = route_on(bench, {}).out;
  const int64_t slots = routing.choices.cols;
  const Tensor codes = bench.random(DType::e4m3, slots, 2 * 45);
  Floats values = bench.read(codes);
  for (float& value : values) value *= 0.75F;
  ChoiceGrads op{ActivationKind::swiglu, bench.of(DType::f32, slots, values), bench.random(DType::bf16, slots, 45),
                 routing, bench.empty(DType::f32, 1, routing.experts.cols)};
  bench.run(op);
  const Floats expected = bench.read(op.out);
  op.x = codes;
  op.x_scale = bench.put(std::vector<Scale>{{.inverse = 0.75}});
  op.out = bench.empty(DType::f32, 1, routing.experts.cols);
  bench.run(op);
  EXPECT_LT(relative_error(bench.read(op.out), expected), tolerance_of(DType::f32));
}

TEST_P(ExpertsTest, EachAdaptedSlotIsInOneTileOfItsAdapterAndExpert) {
  const std::vector<AdapterTile> of_tokens{{2, 48, 16, {22, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 1, 3, 5, 7}},
                                           {0, 0, 3, {9, 13, 11}},
                                           {1, 16, 4, {21, 15, 17, 19}},
                                           {}};
  for (const Skew skew : {Skew::none, Skew::all_to_the_same}) {
    Bench bench(backend());
    const Routing routing = route_on(bench, {.tokens = 23, .live = 22, .unit = 1, .skew = skew}).out;
    const TileSlots op{{bench.put(of_tokens), std::ssize(of_tokens)},
                       routing,
                       bench.put(std::vector<AdapterTile>(routing.experts.cols, {9, 9, 9}))};
    bench.run(op);
    const Ids experts = ids_in(bench, routing.experts);
    const Ids slots = ids_in(bench, routing.slots);
    std::map<std::pair<int32_t, int32_t>, Ids> expected;
    for (const AdapterTile& tile : of_tokens) {
      for (const int32_t row : std::span(tile.rows).first(tile.rank > 0 ? tile.count : 0)) {
        for (int32_t choice = 3 * row; choice < 3 * row + 3 && experts[choice] >= 0; ++choice)
          expected[{7 * tile.slot + experts[choice], tile.rank}].push_back(slots[choice]);
      }
    }
    std::map<std::pair<int32_t, int32_t>, Ids> found;
    for (const AdapterTile& tile : backend().download(op.out, routing.experts.cols)) {
      if (tile.rank == 0) continue;
      EXPECT_TRUE(found.try_emplace({tile.slot, tile.rank}, tile.rows, tile.rows + tile.count).second);
    }
    EXPECT_EQ(found, expected);
  }
}

/// The choices' gradients, the logits' and the loads.
std::array<Floats, 3> router_gradients(Bench bench, const RoutedBatch& batch, DType dtype, int64_t cols, bool in_fp8) {
  const RouteTokens route = route_on(bench, batch);
  const Routing& routing = route.out;
  const ChoiceGrads choices{ActivationKind::swiglu,
                            bench.random(in_fp8 ? DType::e4m3 : dtype, routing.choices.cols, 2 * cols),
                            bench.random(dtype, routing.choices.cols, cols),
                            routing,
                            bench.empty(DType::f32, 1, routing.experts.cols),
                            in_fp8 ? bench.put(std::vector<Scale>{{.inverse = 0.5}}) : nullptr};
  const RouteBackward op{route.logits,
                         routing,
                         choices.out,
                         500,
                         bench.empty(dtype, batch.tokens, batch.rule.experts),
                         bench.random(DType::f32, 1, batch.rule.experts)};
  bench.run(choices);
  bench.run(op);
  return {bench.read(choices.out), bench.read(op.out), bench.read(op.loads)};
}

// tests/python/models/test_experts.py holds the CPU's to transformers.
TEST_P(ExpertsTest, TheRoutersGradientIsThatOfTheReference) {
  if (is_reference()) GTEST_SKIP() << "this is the reference";
  for (const RoutedBatch& batch : routed_batches()) {
    for (const auto& [dtype, cols, in_fp8] : {std::tuple(DType::f32, 45, false),
                                              {DType::bf16, 45, false},
                                              {DType::bf16, 45, true},
                                              {DType::bf16, 264, false},
                                              {DType::bf16, 264, true}}) {
      const auto actual = router_gradients(Bench(backend()), batch, dtype, cols, in_fp8);
      const auto expected = router_gradients(reference_bench(), batch, dtype, cols, in_fp8);
      EXPECT_LT(relative_error(actual[0], expected[0]), tolerance_of(DType::f32));
      EXPECT_LT(relative_error(actual[1], expected[1]), tolerance_of(dtype));
      EXPECT_EQ(actual[2], expected[2]);
    }
  }
}

OCTAVO_ON_EACH_DEVICE(ExpertsTest);

}  // namespace
}  // namespace octavo::testing
