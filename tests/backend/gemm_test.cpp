#include <gmock/gmock.h>

#include "backend/block_check.h"
#include "core/error.h"

namespace octavo::testing {
namespace {

struct Sizes {
  int64_t m;
  int64_t n;
  int64_t k;
};

constexpr std::array<Sizes, 5> kSizes{{{128, 256, 192}, {70, 50, 37}, {1, 33, 130}, {600, 17, 5}, {9, 1027, 1029}}};

class GemmTest : public OnEachDevice {
 protected:
  static Floats real_values(const Bench& bench, const ScaledTensor& operand) {
    Floats values = bench.read(operand.values);
    if (operand.blocks == Blocks::none) {
      const float scale = operand.scales ? bench.read(operand.scales)[0] : 1;
      for (float& value : values) value *= scale;
      return values;
    }
    const StoredBlocks stored(bench, operand);
    const int64_t cols = operand.values.cols;
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] *= stored.scale(i / cols, i % cols);
    return values;
  }

  /// Neighbouring blocks get different scales.
  static ScaledTensor in_blocks(Bench& bench, Blocks blocks, int64_t rows, int64_t cols) {
    Floats values = bench.read(bench.random(DType::f32, rows, cols));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] *= static_cast<float>(1 << ((i / cols / 128 + i % cols / 128 * 2) % 3 + i / cols % 2)) / 8;
    }
    const Layouts out = empty_blocks(bench, blocks, rows, cols);
    bench.run(Cast{bench.of(DType::f32, rows, values), out});
    return out.scaled();
  }

  /// Runs the op, and compares it with sums in double precision.
  static double error_of(Bench& bench, const Gemm& op) {
    const Floats a = real_values(bench, op.a);
    const Floats b = real_values(bench, op.b);
    const Floats bias = op.bias ? bench.read(op.bias) : Floats(op.out.cols);
    Floats expected = op.addend ? bench.read(op.addend) : Floats(op.out.size());
    const auto [m, n, k] = Sizes{op.out.rows, op.out.cols, op.depth()};
    for (int64_t row = 0; row < m; ++row) {
      for (int64_t col = 0; col < n; ++col) {
        double sum = 0;
        for (int64_t i = 0; i < k; ++i) {
          sum +=
              double{a[op.a_transposed ? i * m + row : row * k + i]} * b[op.b_transposed ? i * n + col : col * k + i];
        }
        expected[row * n + col] += static_cast<float>(op.factor * sum) + bias[col];
      }
    }
    bench.run(op);
    return relative_error(bench.read(op.out), expected);
  }

  static ScaledTensor quantized(Bench& bench, DType format, int64_t rows, int64_t cols, float multiplier) {
    const Layouts out{.fp8 = bench.empty(format, rows, cols),
                      .scale = bench.put<Scale>({{1 / multiplier, multiplier}})};
    bench.run(Cast{bench.random(DType::f32, rows, cols), out});
    return {out.fp8, Tensor::dense(out.scale, DType::f32, 1, 1)};
  }
};

TEST_P(GemmTest, PlainOperandsInEveryOrientation) {
  for (const auto& [m, n, k] : kSizes) {
    for (const auto& [in, out] :
         {std::pair{DType::bf16, DType::bf16}, {DType::bf16, DType::f32}, {DType::f32, DType::f32}}) {
      SCOPED_TRACE(::testing::Message() << m << " " << n << " " << k << " " << name_of(in) << " " << name_of(out));
      Bench bench(backend());
      const Tensor sum = bench.random(out, m, n);
      const Gemm forward{.a = {bench.random(in, m, k)},
                         .b = {bench.random(in, n, k)},
                         .out = bench.empty(out, m, n),
                         .addend = bench.random(out, m, n),
                         .bias = bench.random(out, 1, n)};
      const Gemm input_grad{forward.a, {bench.random(in, k, n)}, false, true, bench.empty(out, m, n), {}, {}, false,
                            0.75F};
      const Gemm weight_grad{{bench.random(in, k, m)}, input_grad.b, true, true, sum, sum};
      for (const Gemm& op : {forward, input_grad, weight_grad}) EXPECT_LT(error_of(bench, op), tolerance_of(out));
    }
  }
}

TEST_P(GemmTest, Fp8OperandsWithScales) {
  if (!has_fp8()) GTEST_SKIP() << backend().info().why_no_fp8;
  for (const auto& [m, n, k] : kSizes) {
    for (const DType out : {DType::bf16, DType::f32}) {
      SCOPED_TRACE(::testing::Message() << m << " " << n << " " << k << " " << name_of(out));
      Bench bench(backend());
      const Tensor sum = bench.random(out, m, n);
      const Gemm forward{.a = quantized(bench, DType::e4m3, m, k, 70),
                         .b = quantized(bench, DType::e4m3, n, k, 90),
                         .out = bench.empty(out, m, n),
                         .addend = bench.random(out, m, n),
                         .bias = bench.random(out, 1, n),
                         .fast_accumulation = k <= 256};  // its error grows with the sum's length
      const Gemm backward{.a = quantized(bench, DType::e5m2, m, k, 9000), .b = forward.b, .out = sum, .addend = sum};
      // Hopper's tensor cores keep about 14 bits of each partial sum.
      const double tolerance = std::max(tolerance_of(out), backend().info().gpu ? 5e-4 : 0);
      EXPECT_LT(error_of(bench, forward), tolerance);
      EXPECT_LT(error_of(bench, backward), tolerance);
    }
  }
}

TEST_P(GemmTest, Fp8OperandsInBlocks) {
  if (!backend().info().why_no_blocks.empty()) GTEST_SKIP() << backend().info().why_no_blocks;
  std::vector<Sizes> sizes(kSizes.begin(), kSizes.end());
  sizes.push_back({144, 270, 650});
  for (const auto& [m, n, k] : sizes) {
    for (const DType out : {DType::bf16, DType::f32}) {
      for (const Blocks blocks : {Blocks::strips, Blocks::squares, Blocks::spread_squares}) {
        SCOPED_TRACE(::testing::Message()
                     << m << " " << n << " " << k << " " << name_of(out) << " " << static_cast<int>(blocks));
        Bench bench(backend());
        const Tensor sum = bench.random(out, m, n);
        const Gemm forward{.a = in_blocks(bench, Blocks::strips, m, k),
                           .b = in_blocks(bench, blocks, n, k),
                           .out = bench.empty(out, m, n),
                           .addend = bench.random(out, m, n),
                           .bias = bench.random(out, 1, n)};
        const double tolerance = std::max(tolerance_of(out), backend().info().gpu ? 5e-4 : 0);
        EXPECT_LT(error_of(bench, forward), tolerance);
        EXPECT_LT(error_of(bench, {.a = forward.a, .b = forward.b, .out = sum, .addend = sum}), tolerance);
      }
    }
  }
}

TEST_P(GemmTest, TimedAlgorithmIsRightToo) {
  Bench bench(backend());
  const Gemm op{.a = {bench.random(DType::bf16, 96, 2048)},
                .b = {bench.random(DType::bf16, 80, 2048)},
                .out = bench.empty(DType::bf16, 96, 80)};
  backend().rehearse([&] { bench.run(op); });
  EXPECT_LT(error_of(bench, op), tolerance_of(DType::bf16));
}

TEST_P(GemmTest, RefusesMismatchedShapesByName) {
  Bench bench(backend());
  const Gemm op{
      .a = {bench.empty(DType::f32, 4, 8)}, .b = {bench.empty(DType::f32, 5, 9)}, .out = bench.empty(DType::f32, 4, 5)};
  EXPECT_THAT([&] { bench.run(op); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("gemm: b is fp32 [5, 9]")));
}

OCTAVO_ON_EACH_DEVICE(GemmTest);

}  // namespace
}  // namespace octavo::testing
