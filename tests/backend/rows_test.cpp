// The ops that are neither producers nor GEMMs, against their definitions.

#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

class RowsTest : public OnEachDevice {};

TEST_P(RowsTest, RopeTurnsPairsHalfItsColumnsApart) {
  for (const auto& [dtype, size, turned] : {std::tuple<DType, int64_t, int64_t>{DType::bf16, 64, 64},
                                            {DType::bf16, 128, 96},
                                            {DType::bf16, 10, 10},
                                            {DType::bf16, 10, 4},
                                            {DType::f32, 32, 32}}) {
    Bench bench(backend());
    const std::vector<int32_t> positions{0, 4, 2, 2, 1};
    const Rope op{{bench.random(DType::f32, 5, turned), bench.ids(positions), 70, size - turned},
                  bench.random(dtype, 5, 72 * size)};
    const Floats table = bench.read(op.rotation.table);
    const Floats x = bench.read(op.x);
    Floats expected = x;
    for (int64_t i = 0; i < op.x.size(); ++i) {
      if (i % op.x.cols >= op.rotation.cols() || i % size >= turned) continue;
      const int64_t angle = positions[i / op.x.cols] * turned + i % size % (turned / 2);
      const float partner = i % size < turned / 2 ? -x[i + turned / 2] : x[i - turned / 2];
      expected[i] = x[i] * table[angle] + partner * table[angle + turned / 2];
    }
    bench.run(op);
    EXPECT_LT(relative_error(bench.read(op.x), expected), tolerance_of(dtype)) << size;
  }
}

TEST_P(RowsTest, NormedRopeAgreesWithTheReferenceInBothDirections) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  for (const auto& [dtype, size, turns_first] : {std::tuple<DType, int64_t, bool>{DType::bf16, 128, false},
                                                 {DType::bf16, 128, true},
                                                 {DType::bf16, 256, false},
                                                 {DType::bf16, 256, true},
                                                 {DType::bf16, 96, true},
                                                 {DType::bf16, 64, false},
                                                 {DType::bf16, 16, true},
                                                 {DType::f32, 10, true},
                                                 {DType::f32, 256, false}}) {
    const auto results = [dtype = dtype, size = size, turns_first = turns_first](Bench bench) {
      const int64_t rows = size == 128 ? 9001 : 333;  // the former for several tiles in a block
      const int64_t cols = 7 * size;                  // three heads of queries, two of keys and two of values
      const NormedRope forward{
          {bench.random(DType::f32, 9, size), bench.random_ids(rows, 0, 9), 5},
          3,
          {.epsilon = 1e-6F, .gain = bench.random(dtype, 1, size, 1), .gain_offset = size == 256 ? 1.0F : 0.0F},
          bench.random(dtype, 1, size, 1),
          bench.random(dtype, rows, size + cols).slice_cols(size, cols),
          bench.empty(dtype, rows, cols),
          turns_first};
      const NormedRopeBackward backward{forward,
                                        bench.random(dtype, rows, cols),
                                        {bench.random(DType::f32, 1, size), bench.random(DType::f32, 1, size)},
                                        {.plain = bench.empty(dtype, rows, cols),
                                         .fp8_transposed = bench.empty(DType::e5m2, cols, rows),
                                         .scale = bench.put<Scale>({{0.125F, 8}}),
                                         .record_amax = true},
                                        bench.put<int32_t>({static_cast<int32_t>(rows - 33)})};
      bench.run(forward);
      bench.run(backward);
      return std::array{bench.read_padded(backward.out.fp8_transposed),
                        bench.read(forward.out.slice_cols(0, 5 * size)),
                        bench.read(backward.out.plain),
                        bench.read(backward.gain_grads[0]),
                        bench.read(backward.gain_grads[1]),
                        Floats{bench.get(backward.out.scale).amax}};
    };
    const auto expected = results(reference_bench());
    const auto found = results(Bench(backend()));
    for (size_t i = 0; i < found.size(); ++i) {
      const double tolerance = tolerance_of(i == 0 ? DType::bf16 : dtype);  // a code on a boundary may round either way
      EXPECT_LT(relative_error(found[i], expected[i]), tolerance) << size << ", output " << i;
    }
  }
}

TEST_P(RowsTest, RowsAreScaledAndPlainMatricesTransposed) {
  for (const auto& [dtype, cols] : {std::pair<DType, int64_t>{DType::bf16, 777}, {DType::f32, 5}}) {
    Bench bench(backend());
    const Tensor x = bench.random(dtype, 3, cols);
    const Floats before = bench.read(x);
    const Floats factors{0.5F, 0, -4};
    const Tensor out = bench.empty(dtype, cols, 3);
    bench.run(ScaleRows{x, bench.of(DType::f32, 1, factors)});
    bench.run(Transpose{x, out});
    Floats expected(before.size());
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = before[i % 3 * cols + i / 3] * factors[i % 3];
    EXPECT_EQ(bench.read(out), expected);
  }
}

TEST_P(RowsTest, ASoftCapIsAScaledTanh) {
  for (const auto& [dtype, cols] :
       {std::pair<DType, int64_t>{DType::bf16, 4096}, {DType::bf16, 45}, {DType::f32, 300}}) {
    Bench bench(backend());
    const SoftCap op{bench.random(dtype, 7, cols), 0.8F};
    Floats expected = bench.read(op.x);
    for (float& value : expected) value = op.cap * std::tanh(value / op.cap);
    bench.run(op);
    EXPECT_LT(relative_error(bench.read(op.x), expected), tolerance_of(dtype)) << cols;
  }
}

TEST_P(RowsTest, ScatterAddSumsRepeatedIdsAndSkipsNegativeOnes) {
  for (const auto& [dtype, cols] :
       {std::pair<DType, int64_t>{DType::bf16, 520}, {DType::bf16, 45}, {DType::f32, 300}}) {
    Bench bench(backend());
    std::vector<int32_t> ids(301);
    for (size_t row = 0; row < ids.size(); ++row) ids[row] = row % 3 == 0 ? 5 : static_cast<int32_t>(row * 7 % 13) - 1;
    std::vector<int32_t> order(ids.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return ids[a] < ids[b]; });
    const ScatterAdd op{bench.random(dtype, 301, cols), bench.ids(ids), bench.ids(order),
                        bench.random(dtype, 14, cols)};
    const Floats x = bench.read(op.x);
    Floats expected = bench.read(op.table);
    for (int64_t i = 0; i < op.x.size(); ++i) {
      if (ids[i / cols] >= 0) expected[ids[i / cols] * cols + i % cols] += x[i];
    }
    bench.run(op);
    EXPECT_LT(relative_error(bench.read(op.table), expected), tolerance_of(dtype)) << cols;
  }
}

TEST_P(RowsTest, CrossEntropySurvivesLargeLogits) {
  for (const auto& [dtype, cols] :
       {std::pair<DType, int64_t>{DType::bf16, 8192}, {DType::bf16, 5003}, {DType::f32, 3}}) {
    Bench bench(backend());
    const CrossEntropy op{bench.random(dtype, 3, cols, 100), bench.ids({0, 2, static_cast<int32_t>(cols - 1)}),
                          bench.empty(DType::f32, 1, 3), bench.empty(DType::f32, 1, 3)};
    bench.run(op);
    const Floats logits = bench.read(op.logits);
    for (int64_t row = 0; row < 3; ++row) {
      double total = 0;
      for (int64_t col = 0; col < cols; ++col) total += std::exp(double{logits[row * cols + col]});
      const float target = logits[row * cols + bench.get(op.targets.as<int32_t>() + row)];
      EXPECT_NEAR(bench.read(op.losses)[row], std::log(total) - target, 2e-5) << cols;
    }
  }
}

TEST_P(RowsTest, DotAddsToItsTotal) {
  for (const auto& [dtype, size] : {std::pair<DType, int64_t>{DType::bf16, 100003}, {DType::f32, 7}}) {
    Bench bench(backend());
    const Tensor a = bench.random(dtype, 1, size, 1);
    for (const Tensor& b : {a, bench.random(dtype, 1, size, 1)}) {
      float* total = bench.put<float>({10});
      bench.run(Dot{a, b, total});
      const Floats left = bench.read(a);
      const double expected = std::inner_product(left.begin(), left.end(), bench.read(b).begin(), 10.0);
      EXPECT_NEAR(bench.get(total), expected, 1e-5 * expected);
    }
  }
}

TEST_P(RowsTest, FillGivesTheSameNormalValuesOnEveryBackEnd) {
  const auto fill = [](Bench bench) {
    const Fill op{bench.empty(DType::f32, 300, 333), 1, 2, 42};
    bench.run(op);
    return bench.read(op.out);
  };
  const Floats values = fill(Bench(backend()));
  const auto count = static_cast<double>(values.size());
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / count, 1, 0.03);
  EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count, 1 + 4, 0.1);
  const auto beyond_two_deviations = std::count_if(values.begin(), values.end(), [](float value) { return value > 5; });
  EXPECT_NEAR(static_cast<double>(beyond_two_deviations) / count, 0.02275, 0.002);
  if (is_reference()) return;
  EXPECT_LT(relative_error(values, fill(reference_bench())), 1e-5);
}

TEST_P(RowsTest, RecordedWorkRunsOnlyWhenReplayed) {
  Bench bench(backend());
  const Tensor x = bench.of(DType::f32, 1, {3, 4});
  float* total = bench.put<float>({0});
  Arena scratch(bench.empty(DType::f32, 1, 64).data, 4096);
  const Backend::Work replay = backend().record([&] { backend().run(Dot{x, x, total}, scratch); });
  EXPECT_EQ(bench.get(total), 0);
  replay();
  replay();
  EXPECT_EQ(bench.get(total), 50);
}

OCTAVO_ON_EACH_DEVICE(RowsTest);

}  // namespace
}  // namespace octavo::testing
