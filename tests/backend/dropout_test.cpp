#include "backend/bench.h"

namespace octavo::testing {
namespace {

class DropoutTest : public OnEachDevice {};

Floats run(Bench bench, DType dtype, int64_t cols, bool with_addend) {
  constexpr int64_t kRows = 150;
  const Dropout op{bench.random(dtype, kRows, cols, 9),
                   with_addend ? bench.random(dtype, kRows, cols) : Tensor{},
                   {0.25F, bench.put(std::vector<uint32_t>{17}), 3},
                   {.plain = bench.empty(dtype, kRows, cols)}};
  bench.run(op);
  return bench.read(op.out.plain);
}

// tests/python/training/test_dropout.py holds the CPU's to PyTorch.
TEST_P(DropoutTest, DropsItsShareAndTheSameAsTheReference) {
  for (const auto& [dtype, cols] :
       {std::pair<DType, int64_t>{DType::bf16, 256}, {DType::bf16, 203}, {DType::f32, 67}}) {
    const Floats alone = run(Bench(backend()), dtype, cols, false);
    EXPECT_NEAR(static_cast<double>(std::ranges::count(alone, 0.0F)) / static_cast<double>(alone.size()), 0.25, 0.02);
    if (is_reference()) continue;
    EXPECT_LT(relative_error(run(Bench(backend()), dtype, cols, true), run(reference_bench(), dtype, cols, true)),
              tolerance_of(dtype));
  }
}

OCTAVO_ON_EACH_DEVICE(DropoutTest);

}  // namespace
}  // namespace octavo::testing
