// An adapter's products, against sums in double precision.

#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

struct NarrowCase {
  DType wide;
  int64_t rows;
  std::vector<int64_t> widths;  ///< of the parts, which lie side by side
  int64_t rank;
};

class NarrowGemmTest : public OnEachDevice {
 protected:
  static constexpr float kInverse = 0.125F;

  /// Calls `run` with each case, and the parts of its wide matrix.
  template <class Run>
  void for_each_case(const Run& run) {
    // Ragged edges, more products than a launch takes, every number of chunks, and sizes for the plain path.
    for (const NarrowCase& c : {NarrowCase{DType::e4m3, 133, {1040}, 48},
                                {DType::e5m2, 777, {256, 48, 144}, 16},
                                {DType::e5m2, 6500, {80, 80}, 8},
                                {DType::e4m3, 6500, {528}, 32},
                                {DType::e4m3, 1, {16, 32, 16, 16, 48}, 2},
                                {DType::e5m2, 300, {272}, 122},
                                {DType::bf16, 515, {560, 64}, 24},
                                {DType::bf16, 70, {45, 48}, 3},
                                {DType::f32, 70, {45}, 4}}) {
      if (is_fp8(c.wide) && !has_fp8()) continue;
      SCOPED_TRACE(::testing::Message() << name_of(c.wide) << ", " << c.rows << " rows, rank " << c.rank);
      Bench bench(backend());
      const DType plain = c.wide == DType::f32 ? DType::f32 : DType::bf16;
      ScaledTensor whole{bench.random(plain, c.rows, std::reduce(c.widths.begin(), c.widths.end()))};
      if (is_fp8(c.wide)) {
        const Layouts cast{.fp8 = bench.empty(c.wide, c.rows, whole.values.cols),
                           .scale = bench.put<Scale>({{kInverse, 1 / kInverse}})};
        bench.run(Cast{whole.values, cast});
        whole = cast.scaled();
      }
      std::vector<ScaledTensor> parts;
      parts.reserve(c.widths.size());
      for (int64_t first = 0; const int64_t width : c.widths)
        parts.push_back({whole.values.slice_cols(std::exchange(first, first + width), width), whole.scales});
      run(bench, c, parts, plain);
    }
  }

  static Floats values_of(const Bench& bench, const ScaledTensor& wide) {
    Floats values = bench.read(wide.values);
    for (float& value : values) value *= wide.scales ? kInverse : 1;
    return values;
  }
};

TEST_P(NarrowGemmTest, DownProjections) {
  for_each_case([](Bench& bench, const NarrowCase& c, const std::vector<ScaledTensor>& parts, DType plain) {
    const Tensor narrow = bench.empty(plain, c.rows, c.rank * std::ssize(parts));
    DownProjections op{.factor = 1.5F};
    for (const ScaledTensor& part : parts) {
      op.products.push_back({part, bench.random(plain, c.rank, part.values.cols),
                             narrow.slice_cols(c.rank * std::ssize(op.products), c.rank)});
    }
    bench.run(op);
    for (const auto& [wide, weights, out] : op.products) {
      const Floats x = values_of(bench, wide);
      const Floats w = bench.read(weights);
      Floats expected(out.size());
      for (int64_t i = 0; i < out.size(); ++i) {
        const auto row = x.begin() + i / c.rank * weights.cols;
        expected[i] = static_cast<float>(
            op.factor * std::inner_product(row, row + weights.cols, w.begin() + i % c.rank * weights.cols, 0.0));
      }
      EXPECT_LT(relative_error(bench.read(out), expected), tolerance_of(plain));
    }
  });
}

TEST_P(NarrowGemmTest, OuterProducts) {
  for_each_case([](Bench& bench, const NarrowCase& c, const std::vector<ScaledTensor>& parts, DType plain) {
    const Tensor narrow = bench.random(plain, c.rows, c.rank * std::ssize(parts));
    OuterProducts op;
    std::vector<Floats> expected;
    for (const ScaledTensor& part : parts) {
      const int64_t index = std::ssize(op.products);
      const int64_t cols = part.values.cols;
      const bool transposed = index % 2 == 1;
      const Tensor sum =
          bench.random(index == 2 ? plain : DType::f32, transposed ? cols : c.rank, transposed ? c.rank : cols);
      op.products.push_back({part, narrow.slice_cols(c.rank * index, c.rank), sum, transposed});
      const Floats x = values_of(bench, part);
      const Floats v = bench.read(op.products.back().narrow);
      Floats& sums = expected.emplace_back(bench.read(sum));
      for (int64_t i = 0; i < sum.size(); ++i) {
        const int64_t rank = transposed ? i % c.rank : i / cols;
        const int64_t col = transposed ? i / c.rank : i % cols;
        double total = sums[i];
        for (int64_t row = 0; row < c.rows; ++row) total += double{v[row * c.rank + rank]} * x[row * cols + col];
        sums[i] = static_cast<float>(total);
      }
    }
    bench.run(op);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_LT(relative_error(bench.read(op.products[i].sum), expected[i]), tolerance_of(op.products[i].sum.dtype))
          << i;
  });
}

OCTAVO_ON_EACH_DEVICE(NarrowGemmTest);

}  // namespace
}  // namespace octavo::testing
