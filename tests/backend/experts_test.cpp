#include <map>
#include <numeric>

#include "backend/bench.h"
#include "ops/block_scales.h"

namespace octavo::testing {
namespace {

class ExpertsTest : public OnEachDevice {};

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

std::vector<RoutedBatch> routed_batches() {
  return {{},
          {.rule = {130, 8, RouterScores::softmax, false}, .tokens = 3, .live = 3, .unit = 1},
          {.rule = {5, 5, RouterScores::sigmoid, false, 2}, .tokens = 33, .live = 33, .unit = 1},
          {.rule = {9, 2, RouterScores::sigmoid, true, 2.5}, .tokens = 70, .live = 61, .unit = 128, .has_bias = true},
          {.tokens = 131, .live = 131, .skew = Skew::all_to_the_same},
          {.tokens = 20, .live = 0}};
}

Ids ids_in(const Bench& bench, const Tensor& ids) { return bench.backend().download(ids.as<int32_t>(), ids.cols); }

/// Routes and sorts.
RouteTokens route_on(Bench& bench, const RoutedBatch& batch) {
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

/// A matrix as a grouped GEMM takes it, and the values that it stands for.
struct GroupedOperand {
  ScaledTensor matrix;
  bool transposed = false;
  Floats values;
};

/// A stack's experts lie down its rows if `across` is false, and else across its columns.
GroupedOperand grouped_operand(Bench& bench, DType dtype, Blocks blocks, std::array<int64_t, 2> shape, bool transposed,
                               int64_t experts = 1, bool across = false) {
  const auto [rows, cols] = shape;
  GroupedOperand operand{.transposed = transposed && !is_fp8(dtype), .values = Floats(rows * cols)};
  ScaledTensor& matrix = operand.matrix;
  matrix.values = operand.transposed ? bench.random(dtype, cols, rows) : bench.random(dtype, rows, cols);
  Floats scales{1};
  if (is_fp8(dtype)) {
    matrix.blocks = blocks;
    matrix.scales = blocks == Blocks::none || blocks == Blocks::experts
                        ? Tensor::dense(nullptr, DType::f32, 1, blocks == Blocks::none ? 1 : experts)
                        : block_scales_at(nullptr, blocks, rows, cols);
    scales = bench.read(bench.random(DType::f32, 1, matrix.scales.rows * matrix.scales.stride));
    matrix.scales.data = bench.put(scales);
  }
  const Floats stored = bench.read(matrix.values);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) {
      int64_t scale = 0;
      if (matrix.blocks == Blocks::experts) scale = across ? col * experts / cols : row * experts / rows;
      if (matrix.blocks == Blocks::rows) scale = row;
      if (matrix.blocks == Blocks::strips) scale = col / kBlockSize * matrix.scales.stride + row;
      if (matrix.blocks == Blocks::squares) scale = row / kBlockSize * matrix.scales.stride + col / kBlockSize;
      operand.values[row * cols + col] =
          stored[operand.transposed ? col * rows + row : row * cols + col] * scales[scale];
    }
  }
  return operand;
}

struct GroupedTypes {
  DType a;
  DType b;
  Blocks of_slots = Blocks::none;
  Blocks of_stack = Blocks::none;
  bool is_fast = false;
  bool gives_f32 = a == DType::f32;
};

void check_grouped_gemm(Bench& bench, const Routing& routing, GroupedPass pass, const GroupedTypes& types,
                        int64_t inputs = 133, int64_t outputs = 21) {
  const int64_t experts = routing.rule.experts;
  const int64_t slots = routing.choices.cols;
  const bool sums_slots = pass == GroupedPass::weight_grad;
  const bool is_forward = pass == GroupedPass::forward;
  const int64_t cols = is_forward ? outputs : inputs;
  const int64_t depth = sums_slots ? slots : is_forward ? inputs : outputs;
  const int64_t b_cols = pass == GroupedPass::input_grad ? experts * depth : depth;
  const GroupedOperand a =
      grouped_operand(bench, types.a, types.of_slots, {sums_slots ? outputs : slots, depth}, sums_slots);
  const GroupedOperand b =
      grouped_operand(bench, types.b, sums_slots ? types.of_slots : types.of_stack,
                      {is_forward ? experts * cols : cols, b_cols}, !is_forward, experts, !is_forward);
  const DType out_type = types.gives_f32 ? DType::f32 : DType::bf16;
  const Tensor out = bench.random(out_type, sums_slots ? experts * outputs : slots, cols);
  const bool adds = sums_slots && types.a != DType::f32;
  Floats expected = bench.read(out);
  bench.run(
      GroupedGemm{{a.matrix, b.matrix, a.transposed, b.transposed, out, adds ? out : Tensor{}, {}, types.is_fast, 0.5},
                  pass,
                  routing});

  const Ids offsets = ids_in(bench, routing.offsets);
  if (!adds) std::fill_n(expected.begin(), (sums_slots ? out.rows : offsets.back()) * cols, 0.0F);
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (int64_t slot = offsets[expert]; slot < offsets[expert + 1]; ++slot) {
      for (int64_t output = 0; output < outputs; ++output) {
        const int64_t stacked = expert * outputs + output;
        for (int64_t input = 0; input < inputs; ++input) {
          if (sums_slots) {
            expected[stacked * inputs + input] += a.values[output * slots + slot] * b.values[input * slots + slot] / 2;
          } else if (is_forward) {
            expected[slot * outputs + output] +=
                a.values[slot * inputs + input] * b.values[stacked * inputs + input] / 2;
          } else {
            expected[slot * inputs + input] +=
                a.values[slot * outputs + output] * b.values[input * b_cols + stacked] / 2;
          }
        }
      }
    }
  }
  EXPECT_LT(relative_error(bench.read(out), expected), tolerance_of(types.a == DType::f32 ? DType::f32 : DType::bf16))
      << name_of(types.a) << ", pass " << static_cast<int>(pass) << ", " << experts << " experts";
}

TEST_P(ExpertsTest, AGroupedGemmIsEachExpertsOwnProductInEveryPass) {
  for (const RoutedBatch& batch : routed_batches()) {
    for (const GroupedTypes& types : {GroupedTypes{DType::f32, DType::f32},
                                      {DType::bf16, DType::bf16},
                                      {DType::e5m2, DType::e4m3, Blocks::none, Blocks::experts},
                                      {DType::e4m3, DType::e4m3, Blocks::rows, Blocks::experts},
                                      {DType::e4m3, DType::e4m3, Blocks::strips, Blocks::squares}}) {
      Bench bench(backend());
      const Routing routing = route_on(bench, batch).out;
      for (const GroupedPass pass : {GroupedPass::forward, GroupedPass::input_grad, GroupedPass::weight_grad})
        check_grouped_gemm(bench, routing, pass, types);
    }
  }
}

TEST_P(ExpertsTest, AGroupedGemmTakesTrainingsWholeTiles) {
  // Two experts get no token, and three get an odd number of tiles. There are more tiles than a GPU runs at once.
  for (const auto& [batch, inputs, outputs] :
       {std::tuple(RoutedBatch{.rule = {5, 3}, .unit = 128, .skew = Skew::all_to_the_same}, 272, 128),
        std::tuple(RoutedBatch{.rule = {2, 1}, .tokens = 90, .live = 90, .unit = 128}, 144, 400),
        std::tuple(RoutedBatch{.rule = {140, 2}, .tokens = 150, .live = 150, .unit = 128}, 16, 128)}) {
    for (const GroupedTypes& types : {GroupedTypes{DType::e4m3, DType::e4m3, Blocks::none, Blocks::experts, true},
                                      {DType::e5m2, DType::e4m3, Blocks::none, Blocks::experts, true},
                                      {DType::e5m2, DType::e4m3, Blocks::none, Blocks::none, false, true},
                                      {DType::e4m3, DType::e4m3, Blocks::strips, Blocks::squares},
                                      {DType::bf16, DType::bf16}}) {
      Bench bench(backend());
      const Routing routing = route_on(bench, batch).out;
      for (const GroupedPass pass : {GroupedPass::forward, GroupedPass::input_grad, GroupedPass::weight_grad})
        check_grouped_gemm(bench, routing, pass, types, inputs, outputs);
    }
  }
}

TEST_P(ExpertsTest, AGroupedGemmTakesAnyNumberOfSlotsInServing) {
  for (const int32_t tokens : {1, 50, 170, 400, 900}) {
    for (const GroupedTypes& types : {GroupedTypes{DType::e4m3, DType::e4m3, Blocks::rows, Blocks::experts, true},
                                      {DType::e4m3, DType::e4m3, Blocks::strips, Blocks::squares},
                                      {DType::bf16, DType::bf16}}) {
      Bench bench(backend());
      const Routing routing = route_on(bench, {.rule = {37, 3}, .tokens = tokens, .live = tokens, .unit = 1}).out;
      check_grouped_gemm(bench, routing, GroupedPass::forward, types, 272, tokens < 200 ? 550 : 70);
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

TEST_P(ExpertsTest, ARanksShareOfTheExpertsHasRoomForEveryTokenOrNone) {
  for (const int32_t first : {0, 2, 6}) {
    Bench bench(backend());
    const Routing all =
        route_on(bench, {.rule = {8, 3}, .tokens = 131, .live = 131, .skew = Skew::all_to_the_same}).out;
    Routing own = all;  // every token has chosen 2, 3 and 4
    own.rule.experts = 2;
    own.ranks = 4;
    own.experts = bench.ids(Ids(all.experts.cols));
    own.choices = bench.ids(Ids(Routing::most_slots(own.rule, 131, own.unit)));
    own.counts.cols = 2;
    own.offsets.cols = 3;
    bench.run(LocalIds{all.experts, first, 2, own.experts});
    bench.run(SortByExpert{own});
    EXPECT_EQ(ids_in(bench, own.offsets), first == 2 ? (Ids{0, 144, 288}) : Ids(3));
    EXPECT_EQ(std::ranges::count(ids_in(bench, own.slots), -1), first == 2 ? 131 : 3 * 131);
    for (const GroupedPass pass : {GroupedPass::forward, GroupedPass::input_grad, GroupedPass::weight_grad})
      check_grouped_gemm(bench, own, pass, {DType::e5m2, DType::e4m3, Blocks::none, Blocks::experts});
  }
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

// tests/python/test_experts.py holds the CPU's to transformers.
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
