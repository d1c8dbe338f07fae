#include "backend/routed_batches.h"
#include "ops/block_scales.h"

namespace octavo::testing {
namespace {

class GroupedGemmTest : public OnEachDevice {};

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

TEST_P(GroupedGemmTest, IsEachExpertsOwnProductInEveryPass) {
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

TEST_P(GroupedGemmTest, TakesTrainingsWholeTiles) {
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

TEST_P(GroupedGemmTest, TakesAnyNumberOfSlotsInServing) {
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

TEST_P(GroupedGemmTest, ARanksShareOfTheExpertsHasRoomForEveryTokenOrNone) {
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

/// Of a Dispatch, the GEMM after it with SwiGLU, and the same in the backward pass. The codes are those of live slots.
std::vector<Floats> through_swiglu(Bench bench, const RoutedBatch& batch) {
  constexpr int64_t kHidden = 656;
  constexpr int64_t kMlp = 384;
  const Routing routing = route_on(bench, batch).out;
  const int64_t slots = routing.choices.cols;
  const int64_t experts = batch.rule.experts;
  const auto cast_to = [&](DType format, int64_t cols, bool transposed, float multiplier) {
    return Layouts{.fp8 = bench.empty(format, slots, cols),
                   .fp8_transposed = transposed ? bench.empty(format, cols, slots) : Tensor{},
                   .scale = bench.put<Scale>({{1 / multiplier, multiplier}}),
                   .record_amax = true};
  };
  // Small integers keep the sums exact.
  const auto integers = [&](DType dtype, int64_t rows, int64_t cols) {
    Floats values(rows * cols);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(random_bits(rows, i) % 3) - 1;
    const Tensor plain = bench.of(DType::bf16, rows, values);
    if (dtype == DType::bf16) return plain;
    const Layouts cast{.fp8 = bench.empty(dtype, rows, cols), .scale = bench.put<Scale>({{}})};
    bench.run(Cast{plain, cast});
    return cast.fp8;
  };
  Floats scales;
  while (std::ssize(scales) < experts) scales.push_back(std::ldexp(1.0F, -3 - static_cast<int>(scales.size() % 3)));
  const Tensor of_experts = bench.of(DType::f32, 1, scales);
  const int32_t* live = routing.live_slots();

  const Layouts x = cast_to(DType::e4m3, kHidden, false, 1);
  bench.run(Dispatch{integers(DType::bf16, batch.tokens, kHidden), routing, false, x, live});
  const Activation forward{.out = cast_to(DType::e4m3, kMlp, false, 4),
                           .live_rows = live,
                           .cast_x = cast_to(DType::e4m3, 2 * kMlp, false, 16)};
  bench.run(GroupedGemmThen<Activation>{
      {{.a = x.scaled(),
        .b = {integers(DType::e4m3, experts * 2 * kMlp, kHidden), of_experts, Blocks::experts},
        .out = {nullptr, DType::bf16, slots, 2 * kMlp, 2 * kMlp},
        .fast_accumulation = true},
       forward},
      routing});

  const Layouts y_grad = cast_to(DType::e5m2, kHidden, true, 1);
  bench.run(Dispatch{integers(DType::bf16, batch.tokens, kHidden), routing, true, y_grad, live});
  ActivationBackward backward{.x = forward.cast_x.fp8,
                              .out = cast_to(DType::e5m2, 2 * kMlp, true, 8),
                              .forward_out = cast_to(DType::e4m3, kMlp, true, 4),
                              .live_rows = live,
                              .x_scale = forward.cast_x.scale};
  backward.forward_out.record_amax = false;
  const Tensor grad = bench.empty(DType::bf16, slots, kMlp);
  bench.run(GroupedGemmThen<ActivationBackward>{
      {{.a = y_grad.scaled(),
        .b = {integers(DType::e4m3, kMlp, experts * kHidden), of_experts, Blocks::experts},
        .out = grad,
        .fast_accumulation = true},
       backward},
      routing});

  const int64_t count = ids_in(bench, routing.offsets).back();
  std::vector<Floats> results;
  for (const Tensor& rows : {x.fp8, forward.out.fp8, forward.cast_x.fp8, y_grad.fp8, grad, backward.out.fp8})
    results.push_back(bench.read(rows.slice_rows(0, count)));
  for (const Layouts& both : {y_grad, backward.out, backward.forward_out})
    results.push_back(bench.read(both.fp8_transposed.slice_cols(0, count)));
  for (const Layouts& out : {x, forward.out, y_grad, backward.out}) results.push_back({bench.get(out.scale).amax});
  return results;
}

TEST_P(GroupedGemmTest, WithSwigluGivesTheReferencesCodesInBothPasses) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  // Equal logits give exact weights. Three experts get no token, and the others an odd number of tiles.
  for (const RoutedBatch& batch : {RoutedBatch{.rule = {5, 2}, .unit = 128, .skew = Skew::all_to_the_same},
                                   RoutedBatch{.rule = {9, 1}, .tokens = 200, .live = 190, .unit = 128}}) {
    const std::vector<Floats> expected = through_swiglu(reference_bench(), batch);
    const std::vector<Floats> found = through_swiglu(Bench(backend()), batch);
    // An FP8 value on a boundary may round either way.
    for (size_t i = 0; i < found.size(); ++i) EXPECT_LT(relative_error(found[i], expected[i]), 2e-3) << "output " << i;
  }
}

TEST_P(GroupedGemmTest, ItsInputsGetAScaleForEachSlotInServing) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  const auto run = [](Bench bench) {
    const Routing routing = route_on(bench, {.tokens = 21, .live = 17, .unit = 1}).out;
    const int64_t slots = routing.choices.cols;
    const auto by_rows = [&] {
      return Layouts{.fp8 = bench.empty(DType::e4m3, slots, 272),
                     .blocks = Blocks::rows,
                     .block_scales = bench.empty(DType::f32, 1, slots)};
    };
    const Dispatch x{bench.random(DType::bf16, 21, 272), routing, false, by_rows(), routing.live_slots()};
    const Activation activated{
        .x = bench.random(DType::bf16, slots, 2 * 272), .out = by_rows(), .live_rows = routing.live_slots()};
    bench.run(x);
    bench.run(activated);
    return std::array{bench.read(x.out.fp8), bench.read(x.out.block_scales), bench.read(activated.out.fp8),
                      bench.read(activated.out.block_scales)};
  };
  const auto expected = run(reference_bench());
  const auto found = run(Bench(backend()));
  for (size_t i = 0; i < found.size(); ++i) EXPECT_LT(relative_error(found[i], expected[i]), 2e-3) << "output " << i;
}

OCTAVO_ON_EACH_DEVICE(GroupedGemmTest);

}  // namespace
}  // namespace octavo::testing
