// Matrices with more tiles than a CUDA grid has room for along y.

#include <numeric>

#include "backend/bench.h"
#include "ops/block_scales.h"

namespace octavo::testing {
namespace {

/// An odd number of tiles, so that the folded grid has blocks to spare.
constexpr int64_t kTallRows = int64_t{65536} * 128 + 16;

/// Whole numbers from -3 to 3, which every format holds. No two neighbouring tiles are alike.
Floats tall_values(int64_t cols) {
  Floats values(kTallRows * cols);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i / cols % 7) - 3;
  return values;
}

class GridTest : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped() && !HasFailure() && !backend().info().gpu) GTEST_SKIP() << "only a GPU has grids";
  }
};

TEST_P(GridTest, CastsTransposesAndSumsEveryRow) {
  Bench bench(backend());
  const Floats values = tall_values(1);
  const Layouts out{.fp8 = bench.empty(DType::e4m3, kTallRows, 1),
                    .fp8_transposed = bench.empty(DType::e4m3, 1, kTallRows),
                    .scale = bench.put<Scale>({{}}),
                    .column_sums = bench.of(DType::f32, 1, {0})};
  bench.run(Cast{bench.of(DType::bf16, kTallRows, values), out});
  EXPECT_EQ(relative_error(bench.read(out.fp8), values), 0);
  EXPECT_EQ(relative_error(bench.read(out.fp8_transposed), values), 0);
  EXPECT_EQ(bench.read(out.column_sums).front(), std::accumulate(values.begin(), values.end(), 0.0F));

  const Tensor turned = bench.empty(DType::e4m3, 1, kTallRows);
  bench.run(Transpose{out.fp8, turned});
  EXPECT_EQ(relative_error(bench.read(turned), values), 0);
}

TEST_P(GridTest, CastsEveryRowToBlocks) {
  Bench bench(backend());
  const Floats values = tall_values(1);
  const Layouts out{
      .fp8 = bench.empty(DType::e4m3, kTallRows, 1),
      .blocks = Blocks::strips,
      .block_scales = block_scales_at(bench.empty(DType::f32, 1, kTallRows).data, Blocks::strips, kTallRows, 1)};
  bench.run(Cast{bench.of(DType::bf16, kTallRows, values), out});
  Floats found = bench.read(out.fp8);
  std::ranges::transform(found, bench.read(out.block_scales), found.begin(), std::multiplies());
  EXPECT_EQ(relative_error(found, values), 0);
}

/// A token that is a whole document attends to itself alone. So it gives its value, whose gradient is its own.
TEST_P(GridTest, AttendsInEveryPackedDocument) {
  Bench bench(backend());
  const Heads heads{1, 1, 8};
  const Floats values = tall_values(heads.size);
  std::vector<int32_t> starts(kTallRows + 1);
  std::iota(starts.begin(), starts.end(), 0);
  const Tensor x = bench.of(DType::bf16, kTallRows, values);
  const auto like_x = [&] { return bench.empty(DType::bf16, kTallRows, heads.size); };
  const CausalAttention forward{heads,    {kTallRows, 1, bench.put(starts)},    x, x, x,
                                like_x(), bench.empty(DType::f32, 1, kTallRows)};
  const CausalAttentionBackward backward{forward, x, like_x(), like_x(), like_x()};
  bench.run(forward);
  bench.run(backward);
  EXPECT_LT(relative_error(bench.read(forward.out), values), tolerance_of(DType::bf16));
  EXPECT_LT(relative_error(bench.read(backward.v_grad), values), tolerance_of(DType::bf16));
}

OCTAVO_ON_EACH_DEVICE(GridTest);

}  // namespace
}  // namespace octavo::testing
