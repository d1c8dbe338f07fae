// FP8 with a scale for each row, as inference has it.

#include <numeric>

#include "backend/bench.h"
#include "core/convert.h"

namespace octavo::testing {
namespace {

Layouts empty_rows(Bench& bench, int64_t rows, int64_t cols) {
  return {.fp8 = bench.empty(DType::e4m3, rows, cols),
          .blocks = Blocks::rows,
          .block_scales = bench.empty(DType::f32, 1, padded(rows))};
}

Floats real_values(Bench& bench, const Layouts& matrix) {
  Floats values = bench.read(matrix.fp8);
  const Floats scales = bench.read(matrix.block_scales);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / matrix.fp8.cols];
  return values;
}

/// Rows of very different sizes.
Tensor uneven(Bench& bench, DType dtype, int64_t rows, int64_t cols, int spread) {
  Floats values(rows * cols);
  for (int64_t i = 0; i < rows * cols; ++i)
    values[i] = std::ldexp(random_normal(rows + cols, i), static_cast<int>(i / cols % 5 - 2) * spread);
  return bench.of(dtype, rows, values);
}

Layouts cast_uneven(Bench& bench, int64_t rows, int64_t cols) {
  const Cast op{uneven(bench, DType::bf16, rows, cols, 1), empty_rows(bench, rows, cols)};
  bench.run(op);
  return op.out;
}

class RowScalesTest : public OnEachDevice {
 protected:
  /// `make(bench, out)` gives a producer.
  template <class Make>
  static void check_producer(int64_t rows, int64_t cols, Make make) {
    Bench reference = reference_bench();
    const Tensor exact = reference.empty(DType::f32, rows, cols);
    reference.run(make(reference, Layouts{exact}));
    const Floats expected = reference.read(exact);
    Bench bench(backend());
    Layouts out = empty_rows(bench, rows, cols);
    out.plain = bench.empty(DType::bf16, rows, cols);
    bench.run(make(bench, out));
    EXPECT_LT(relative_error(bench.read(out.plain), expected), tolerance_of(DType::bf16));

    const Floats scales = bench.read(out.block_scales);
    const Floats codes = bench.read_padded(out.fp8);
    for (int64_t row = 0; row < padded(rows); ++row) {
      const float amax = row < rows ? absolute_max(std::span(expected).subspan(row * cols, cols)) : 0;
      ASSERT_NEAR(scales[row], amax > 0 ? amax / 448 : 1, 1e-4 * amax / 448) << row;
      for (int64_t col = 0; col < padded(cols); ++col) {
        const float wanted = row < rows && col < cols ? expected[row * cols + col] / scales[row] : 0;
        // Half a step of E4M3.
        ASSERT_NEAR(codes[row * padded(cols) + col], wanted, 1.01 * std::max(std::abs(wanted) / 16, 0x1p-10F))
            << row << ", " << col;
      }
    }
  }
};

TEST_P(RowScalesTest, EveryProducerFillsEachRowsRange) {
  for (const auto& [dtype, rows, cols] : {std::tuple{DType::bf16, 5, 4096},
                                          {DType::bf16, 17, 14336},
                                          {DType::bf16, 33, 48},
                                          {DType::bf16, 3, 250},
                                          {DType::f32, 20, 64}}) {
    SCOPED_TRACE(::testing::Message() << rows << " by " << cols);
    const auto x = [dtype = dtype, rows = rows, cols = cols](Bench& bench, int64_t times, int spread) {
      return uneven(bench, dtype, rows, times * cols, spread);
    };
    check_producer(rows, cols, [&](Bench& bench, const Layouts& out) { return Cast{x(bench, 1, 9), out}; });
    for (const ActivationKind kind : {ActivationKind::swiglu, ActivationKind::gelu}) {
      check_producer(rows, cols, [&](Bench& bench, const Layouts& out) {
        return Activation{kind, x(bench, inputs_of(kind), 1), out};
      });
    }
    for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
      check_producer(rows, cols, [&](Bench& bench, const Layouts& out) {
        const Tensor in = x(bench, 1, 3);
        return Norm{{kind, 1e-5F, bench.random(in.dtype, 1, in.cols),
                     kind == NormKind::layer ? bench.random(in.dtype, 1, in.cols) : Tensor{}},
                    in,
                    bench.empty(DType::f32, 1, 2 * in.rows),
                    out};
      });
    }
    check_producer(rows, cols, [&](Bench& bench, const Layouts& out) {
      const Tensor table = x(bench, 1, 2);
      return Gather{table, bench.random_ids(table.rows, -1, 3), table, bench.random_ids(table.rows, -1, 3), out};
    });
  }
}

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
};

const std::vector<Shape> kShapes{{1, 256, 128},    {16, 6144, 1024}, {16, 250, 4000},  {48, 1280, 2048},
                                 {64, 384, 576},   {96, 4096, 896},  {128, 768, 4096}, {176, 512, 1536},
                                 {300, 1024, 384}, {640, 9216, 256}, {7, 30, 22}};

Floats product_of(const Floats& a, const Floats& b, const Shape& shape) {
  Bench bench = reference_bench();
  const Gemm op{{bench.of(DType::f32, shape.m, a)},
                {bench.of(DType::f32, shape.n, b)},
                false,
                false,
                bench.empty(DType::f32, shape.m, shape.n)};
  bench.run(op);
  return bench.read(op.out);
}

TEST_P(RowScalesTest, AGemmAppliesBothOperandsScales) {
  if (!has_fp8()) GTEST_SKIP() << "this card has no FP8";
  for (const Shape& shape : kShapes) {
    Bench bench(backend());
    const Layouts a = cast_uneven(bench, shape.m, shape.k);
    const Layouts b = cast_uneven(bench, shape.n, shape.k);
    const Floats product = product_of(real_values(bench, a), real_values(bench, b), shape);
    for (const int variant : {0, 1, 2, 3}) {
      SCOPED_TRACE(::testing::Message() << shape.m << " by " << shape.n << " by " << shape.k << ", variant "
                                        << variant);
      const DType dtype = variant == 3 ? DType::f32 : DType::bf16;
      const Gemm op{.a = a.scaled(),
                    .b = b.scaled(),
                    .out = bench.empty(dtype, shape.m, shape.n),
                    .addend = variant == 1 || variant == 2 ? bench.random(dtype, shape.m, shape.n, 40) : Tensor{},
                    .bias = variant == 2 ? bench.random(dtype, 1, shape.n, 30) : Tensor{},
                    .fast_accumulation = variant != 2};
      Floats expected = product;
      for (const Tensor& term : {op.addend, op.bias}) {
        const Floats values = term ? bench.read(term) : Floats{0};
        for (size_t i = 0; i < expected.size(); ++i) expected[i] += values[i % values.size()];
      }
      bench.run(op);
      EXPECT_LT(relative_error(bench.read(op.out), expected), tolerance_of(DType::bf16));
    }
  }
}

TEST_P(RowScalesTest, SwigluAfterAGemmIsTheTwoInTurn) {
  if (!has_fp8()) GTEST_SKIP() << "this card has no FP8";
  for (const Shape& shape : kShapes) {
    SCOPED_TRACE(::testing::Message() << shape.m << " by " << shape.n << " by " << shape.k);
    Bench bench(backend());
    const Layouts a = cast_uneven(bench, shape.m, shape.k);
    const Layouts b = cast_uneven(bench, shape.n, shape.k);
    const Floats product = product_of(real_values(bench, a), real_values(bench, b), shape);
    const int64_t cols = shape.n / 2;
    Floats expected;
    for (int64_t i = 0; i < shape.m * cols; ++i) {
      const int64_t gate = i / cols * shape.n + i % cols;
      expected.push_back(silu(product[gate]).value * product[gate + cols]);
    }
    Layouts out = empty_rows(bench, shape.m, cols);
    const Tensor passing{nullptr, DType::bf16, shape.m, shape.n, padded(shape.n)};
    bench.run(FusedOp{GemmThen<Activation>{
        {.a = a.scaled(), .b = b.scaled(), .out = passing, .fast_accumulation = true}, {.out = out}}});
    EXPECT_LT(relative_error(real_values(bench, out), expected), 0.03);  // E4M3 rounds by 2.7%
  }
}

OCTAVO_ON_EACH_DEVICE(RowScalesTest);

}  // namespace
}  // namespace octavo::testing
