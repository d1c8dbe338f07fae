#include "backend/bench.h"

namespace octavo::testing {
namespace {

class DivergenceTest : public OnEachDevice {};

struct Outputs {
  Floats losses;
  Floats gradient;
};

Outputs run(Bench bench, const DivergenceSettings& settings, DType dtype, int64_t cols) {
  constexpr int64_t kRows = 5;
  const Divergence op{settings,
                      bench.random(dtype, kRows, cols, 60),
                      bench.random(dtype, kRows, cols + 16, -40).slice_cols(0, cols),
                      bench.random_ids(kRows, 0, static_cast<int32_t>(cols)),
                      bench.empty(DType::f32, 1, kRows),
                      bench.put(std::vector<DivergenceRow>(kRows))};
  bench.run(op);
  bench.run(DivergenceBackward{op, bench.random(DType::f32, 1, kRows), {.plain = op.student}});
  return {bench.read(op.losses), bench.read(op.student)};
}

// tests/python/training/test_objectives.py holds the CPU's to PyTorch.
TEST_P(DivergenceTest, SurvivesLargeLogitsAndAgreesWithTheReference) {
  for (const DivergenceSettings& settings : {DivergenceSettings{}, {1, 2}, {0.3F, 0.7F, 0.25F}}) {
    for (const auto& [dtype, cols] :
         {std::pair<DType, int64_t>{DType::bf16, 8192}, {DType::bf16, 5003}, {DType::f32, 3}}) {
      const Outputs actual = run(Bench(backend()), settings, dtype, cols);
      EXPECT_GT(std::ranges::min(actual.losses), 0);
      EXPECT_TRUE(std::ranges::all_of(actual.gradient, [](float value) { return std::isfinite(value); }));
      if (is_reference()) continue;
      const Outputs expected = run(reference_bench(), settings, dtype, cols);
      EXPECT_LT(relative_error(actual.losses, expected.losses), 1e-4) << cols;
      EXPECT_LT(relative_error(actual.gradient, expected.gradient), std::max(1e-4, tolerance_of(dtype))) << cols;
    }
  }
}

OCTAVO_ON_EACH_DEVICE(DivergenceTest);

}  // namespace
}  // namespace octavo::testing
