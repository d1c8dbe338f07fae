// tests/python/models/test_hybrid.py holds the CPU's results to transformers.

#include "backend/bench.h"

namespace octavo::testing {
namespace {

class DeltaNetTest : public OnEachDevice {};

struct DeltaCase {
  DType dtype;
  DeltaShape shape;
  std::vector<int32_t> starts;  ///< empty for two documents of 70 rows
  int64_t rows;
};

/// The last two have the heads that a GPU takes in chunks.
std::vector<DeltaCase> delta_cases() {
  std::vector<int32_t> many{0};
  while (many.size() < 300) many.push_back(many.back() + static_cast<int32_t>(many.size() % 3));
  return {{DType::f32, {1, 1, 3, 5, 4}, many, 301},
          {DType::f32, {2, 6, 11, 7, 3}, {0, 1, 67, 67, 140}, 143},
          {DType::f32, {1, 1, 128, 128, 1}, {0, 9}, 9},
          {DType::bf16, {2, 2, 16, 24, 4}, {}, 140},
          {DType::bf16, {1, 2, 128, 128, 4}, {0, 2, 66, 66, 215, 280}, 283},
          {DType::bf16, {2, 2, 128, 128, 4}, {}, 660}};
}

/// In chunks, each of several products rounds its operands to BF16.
double delta_tolerance(const DeltaCase& one) {
  return one.dtype == DType::bf16 && one.shape.key_size == kLargestDeltaHead ? 1e-2 : tolerance_of(one.dtype);
}

/// The weights of a layer, and the projections of some rows.
DeltaNetStep random_delta_net(Bench& bench, const DeltaCase& one) {
  const DeltaShape& shape = one.shape;
  const auto filters = [&](int64_t channels) { return bench.random(DType::f32, 1, channels * shape.taps); };
  Floats log_rates(shape.value_heads);
  for (size_t head = 0; head < log_rates.size(); ++head) log_rates[head] = head % 2 == 0 ? -4.5F : 0.5F;
  return {shape,
          {filters(shape.key_cols()), filters(shape.key_cols()), filters(shape.value_cols())},
          {bench.of(DType::f32, 1, log_rates), bench.random(DType::f32, 1, shape.value_heads)},
          {NormKind::rms, 1e-6F, bench.random(one.dtype, 1, shape.value_size, 1)},
          bench.random(one.dtype, one.rows, shape.channels() + shape.value_cols()),
          bench.random(one.dtype, one.rows, 2 * shape.value_heads),
          bench.empty(one.dtype, one.rows, shape.value_cols())};
}

Documents documents_at(Bench& bench, const std::vector<int32_t>& starts) {
  return starts.empty() ? Documents{2, 70} : Documents{std::ssize(starts) - 1, starts.back(), bench.put(starts)};
}

std::vector<Floats> train_delta_net(Bench bench, const DeltaCase& one) {
  const DeltaShape& shape = one.shape;
  const DeltaNetStep layer = random_delta_net(bench, one);
  const DeltaNetStep sums = random_delta_net(bench, one);  // whose weights the gradients are added to
  const Documents documents = documents_at(bench, one.starts);
  const auto channels = [&] { return bench.random(one.dtype, one.rows, shape.channels()); };
  const CausalConvolution convolution{shape, documents, layer.filters, layer.x.slice_cols(0, shape.channels()),
                                      channels()};
  const CausalConvolutionBackward convolution_back{convolution, channels(), sums.filters, channels()};
  const DeltaRule rule{shape,       documents, layer.decay, bench.random(one.dtype, one.rows, shape.channels(), 0.5F),
                       layer.gates, layer.out};
  const DeltaRuleBackward rule_back{rule, bench.random(one.dtype, one.rows, shape.value_cols()), channels(), sums.gates,
                                    sums.decay};
  bench.run(convolution);
  bench.run(convolution_back);
  bench.run(rule);
  bench.run(rule_back);
  std::vector<Floats> results;
  for (const Tensor& result :
       {convolution.out, convolution_back.out, sums.filters.q, sums.filters.k, sums.filters.v, rule.out,
        rule_back.qkv_grad.slice_cols(0, shape.key_cols()),
        rule_back.qkv_grad.slice_cols(shape.key_cols(), shape.key_cols()),
        rule_back.qkv_grad.slice_cols(2 * shape.key_cols(), shape.value_cols()),
        sums.gates.slice_cols(0, shape.value_heads), sums.gates.slice_cols(shape.value_heads, shape.value_heads),
        sums.decay.log_rates, sums.decay.step_biases})
    results.push_back(bench.read(result));
  return results;
}

TEST_P(DeltaNetTest, BothPassesMatchTheReference) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  constexpr size_t kOfConvolution = 5;
  for (const DeltaCase& one : delta_cases()) {
    const std::vector<Floats> found = train_delta_net(Bench(backend()), one);
    const std::vector<Floats> expected = train_delta_net(reference_bench(), one);
    for (size_t index = 0; index < found.size(); ++index)
      EXPECT_LT(relative_error(found[index], expected[index]),
                index < kOfConvolution ? tolerance_of(one.dtype) : delta_tolerance(one))
          << one.rows << " rows, result " << index;
  }
}

/// The unfused ops, on so many of the layer's rows.
void read_prompts(Bench& bench, const DeltaNetStep& layer, int64_t first, const std::vector<int32_t>& starts,
                  const RecurrentCache& cache) {
  const DeltaShape& shape = layer.shape;
  const auto own = [&](const Tensor& all) { return all.slice_rows(first, starts.back()); };
  const Documents documents = documents_at(bench, starts);
  const Tensor qkv = bench.empty(layer.x.dtype, starts.back(), shape.channels());
  const Tensor mixed = bench.empty(layer.x.dtype, starts.back(), shape.value_cols());
  bench.run(CausalConvolution{shape, documents, layer.filters, own(layer.x).slice_cols(0, qkv.cols), qkv, cache});
  bench.run(DeltaRule{shape, documents, layer.decay, qkv, own(layer.gates), mixed, cache});
  bench.run(Gate{mixed, own(layer.x).slice_cols(qkv.cols, mixed.cols), layer.norm, {own(layer.out)}});
}

TEST_P(DeltaNetTest, ASequenceInPiecesAndInStepsGivesWhatItGivesWhole) {
  constexpr int32_t kOn = StateMove::kGoesOn;
  constexpr int32_t kNone = StateMove::kNone;
  for (DeltaCase one : delta_cases()) {
    one.rows = 100;
    Bench reference = reference_bench();
    const DeltaNetStep whole = random_delta_net(reference, one);
    read_prompts(reference, whole, 0, {0, 100}, {});

    Bench bench(backend());
    const DeltaNetStep layer = random_delta_net(bench, one);
    const Tensor slots = bench.empty(DType::f32, 4, one.shape.slot_floats());
    const auto cache = [&](const std::vector<StateMove>& moves) { return RecurrentCache{slots, bench.put(moves)}; };
    const auto step = [&](int64_t first, const std::vector<StateMove>& moves) {
      DeltaNetStep op = layer;
      for (Tensor* all : {&op.x, &op.gates, &op.out}) *all = all->slice_rows(first, std::ssize(moves));
      op.cache = cache(moves);
      bench.run(op);
    };
    step(0, {{kNone, 0}});
    read_prompts(bench, layer, 1, {0, 1, 80, 90}, cache({{0, 1}, {kOn, 2}, {kOn, 0}}));
    step(91, {{0, kNone}, {kOn, 3}, {kOn, 0}, {StateMove::kPadding}});
    const Floats padding = bench.read(layer.out.slice_rows(94, 1));
    EXPECT_EQ(padding, Floats(padding.size()));
    read_prompts(bench, layer, 93, {0, 7}, cache({{3, 3}}));  // as after a draft token that was wrong
    step(2, {{1, kNone}});                                    // from the snapshots
    step(81, {{2, 2}, {kOn, 2}});
    EXPECT_LT(relative_error(bench.read(layer.out), reference.read(whole.out)), delta_tolerance(one));
    EXPECT_LT(relative_error(bench.read(layer.out.slice_rows(91, 9)), reference.read(whole.out.slice_rows(91, 9))),
              delta_tolerance(one));
  }
}

/// `head` is the size of the norm, or 0 for none.
std::vector<Floats> run_gate(Bench bench, DType dtype, int64_t cols, int64_t gate_cols, int64_t head) {
  constexpr int64_t kRows = 131;
  const auto matrix = [&](int64_t width) { return width > 0 ? bench.random(dtype, kRows, width) : Tensor{}; };
  Gate gate{matrix(cols), matrix(gate_cols), {}, {matrix(cols)}, bench.put(std::vector<int32_t>{kRows - 2})};
  if (head > 0) gate.norm = {NormKind::rms, 1e-6F, bench.random(dtype, 1, head), {}, 1};
  GateBackward back{gate, matrix(cols), matrix(cols), matrix(gate_cols),
                    head > 0 ? bench.random(DType::f32, 1, head) : Tensor{}};
  back.forward.out = {matrix(cols)};
  if (head == 0) gate.addend = gate.out.plain;
  bench.run(gate);
  bench.run(back);
  std::vector<Floats> results;
  for (const Tensor& result : {gate.out.plain, back.forward.out.plain, back.x_grad, back.gate_grad, back.gain_grad}) {
    if (result) results.push_back(bench.read(result));
  }
  return results;
}

TEST_P(DeltaNetTest, GatesMatchTheReference) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const auto& [cols, gate_cols, head] : std::vector<std::array<int64_t, 3>>{{256, 256, 128},
                                                                                   {512, 0, 256},
                                                                                   {136, 136, 0},
                                                                                   {264, 1, 0},
                                                                                   {33, 33, 11},
                                                                                   {14, 0, 7},
                                                                                   {37, 37, 0},
                                                                                   {37, 1, 0}}) {
      const std::vector<Floats> found = run_gate(Bench(backend()), dtype, cols, gate_cols, head);
      const std::vector<Floats> expected = run_gate(reference_bench(), dtype, cols, gate_cols, head);
      for (size_t index = 0; index < found.size(); ++index)
        EXPECT_LT(relative_error(found[index], expected[index]), tolerance_of(dtype))
            << cols << " columns, result " << index;
    }
  }
}

TEST_P(DeltaNetTest, QueriesAndTheirGatesComeApartAndTogether) {
  for (const int64_t size : {3, 16}) {
    Bench bench(backend());
    const Tensor x = bench.random(DType::bf16, 19, 6 * size);
    const GatedHeads parts{size, bench.empty(DType::bf16, 19, 4 * size), bench.empty(DType::bf16, 19, 2 * size)};
    const JoinGates join{parts, {bench.empty(DType::bf16, 19, 6 * size)}};
    bench.run(SplitGates{x, parts});
    bench.run(join);
    EXPECT_EQ(bench.read(parts.qkv.slice_cols(size, size)), bench.read(x.slice_cols(2 * size, size)));
    EXPECT_EQ(bench.read(parts.gates.slice_cols(size, size)), bench.read(x.slice_cols(3 * size, size)));
    EXPECT_EQ(bench.read(join.out.plain), bench.read(x));
  }
}

OCTAVO_ON_EACH_DEVICE(DeltaNetTest);

}  // namespace
}  // namespace octavo::testing
