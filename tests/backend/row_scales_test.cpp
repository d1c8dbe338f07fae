// FP8 with a scale for each row, as inference has it.

#include "backend/row_scales.h"

#include "core/convert.h"

namespace octavo::testing {
namespace {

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
    for (const ActivationKind kind : {ActivationKind::swiglu, ActivationKind::gelu, ActivationKind::geglu}) {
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

OCTAVO_ON_EACH_DEVICE(RowScalesTest);

}  // namespace
}  // namespace octavo::testing
