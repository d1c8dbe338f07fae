#include "backend/bench.h"
#include "ops/block_scales.h"

namespace octavo::testing {
namespace {

class InspectionTest : public OnEachDevice {};

TEST_P(InspectionTest, CountsCodesWithoutTheirSignsOrPadding) {
  for (const auto& [rows, cols] : {std::pair<int64_t, int64_t>{1, 3}, {900, 1061}}) {
    Bench bench(backend());
    const Tensor x = bench.empty(DType::e4m3, rows, cols);
    std::vector<uint8_t> codes(rows * cols);
    std::vector<uint64_t> expected(CountCodes::kMagnitudes, 7);
    uint64_t* counts = bench.put(expected);
    for (size_t i = 0; i < codes.size(); ++i) {
      codes[i] = i % 2 == 0 ? 0 : static_cast<uint8_t>(random_bits(3, i));
      ++expected[codes[i] & 0x7f];
    }
    backend().copy(Tensor::dense(codes.data(), DType::e4m3, rows, cols), x);
    bench.run(CountCodes{x, counts});
    EXPECT_EQ(backend().download(counts, CountCodes::kMagnitudes), expected);
  }
}

TEST_P(InspectionTest, CutsOffARowsError) {
  Bench bench(backend());
  const RowErrors op{bench.of(DType::bf16, 5, {3, 5, 0, 0, 1, 0, NAN, 1, 9, 9}),
                     bench.of(DType::bf16, 5, {3, 4, 0, 0, 0, 0, 1, 1, 1, 1}), bench.empty(DType::f32, 1, 5)};
  bench.run(op);
  EXPECT_LT(relative_error(bench.read(op.errors), {0.2F, 0, 1, 1, 1}), 1e-6);
}

TEST_P(InspectionTest, WidensEveryKindOfScale) {
  constexpr int64_t kRows = 140;
  constexpr int64_t kCols = 261;
  for (const Blocks blocks : {Blocks::none, Blocks::strips, Blocks::squares, Blocks::spread_squares, Blocks::rows}) {
    Bench bench(backend());
    Floats values(kRows * kCols);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = random_normal(2, i) * (i % kCols < 128 ? 1.0F : 5.0F) * (i / kCols < 128 ? 1.0F : 3.0F);
    Layouts cast{.fp8 = bench.empty(DType::e4m3, kRows, kCols), .blocks = blocks};
    if (blocks == Blocks::none) {
      cast.scale = bench.put(std::vector<Scale>{{0.25F, 4, 0, 448}});
    } else {
      cast.block_scales = block_scales_at(bench.empty(DType::f32, 16, 256).data, blocks, kRows, kCols);
    }
    bench.run(Cast{bench.of(DType::bf16, kRows, values), cast});
    const Widen op{cast.scaled(), bench.empty(DType::bf16, kRows, kCols)};
    bench.run(op);
    EXPECT_LT(relative_error(bench.read(op.out), values), 0.03) << static_cast<int>(blocks);
  }
}

OCTAVO_ON_EACH_DEVICE(InspectionTest);

}  // namespace
}  // namespace octavo::testing
