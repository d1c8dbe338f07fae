#include "backend/cpu/vector_gemm.h"

#include <gmock/gmock.h>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

Floats exact_products(const Floats& a, const Floats& b, int64_t depth, double factor) {
  Floats products;
  for (int64_t row = 0; row < std::ssize(a); row += depth) {
    for (int64_t col = 0; col < std::ssize(b); col += depth) {
      double sum = 0;
      for (int64_t i = 0; i < depth; ++i) sum += double{a[row + i]} * b[col + i];
      products.push_back(static_cast<float>(factor * sum));
    }
  }
  return products;
}

Floats vector_products(Bench& bench, const cpu::VectorGemm& kernels, const Tensor& a, const Tensor& b, float factor) {
  const Tensor packed = bench.empty(DType::f32, a.rows, cpu::VectorGemm::packed_size(a.cols));
  for (int64_t row = 0; row < a.rows; ++row)
    kernels.pack(bench.read(a.slice_rows(row, 1)), b.dtype, static_cast<float*>(packed.at(row)));
  const Tensor out = bench.empty(DType::f32, a.rows, b.rows);
  kernels.multiply(packed, b, factor, out);
  return bench.read(out);
}

TEST(VectorGemm, EachInstructionSetAgreesWithDoublePrecision) {
  ASSERT_FALSE(cpu::vector_gemms().empty());
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const int64_t depth : {1, 7, 16, 31, 32, 33, 130, 961}) {
      for (const auto& [rows, cols] : {std::pair{1, 1}, {1, 37}, {2, 6}, {3, 5}, {4, 12}, {7, 13}, {17, 23}}) {
        Bench bench = reference_bench();
        const Tensor a = bench.random(DType::f32, rows, depth, 1);
        const Tensor b = bench.random(dtype, cols, depth, 1);
        const Floats expected = exact_products(bench.read(a), bench.read(b), depth, 0.3);
        for (const cpu::VectorGemm& kernels : cpu::vector_gemms()) {
          EXPECT_LT(relative_error(vector_products(bench, kernels, a, b, 0.3F), expected), 1e-6)
              << kernels.name << ": " << a.describe() << " by " << b.describe();
        }
      }
    }
  }
}

TEST(VectorGemm, AResultHasTheSameBitsInAnyTile) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    Bench bench = reference_bench();
    const Tensor a = bench.random(DType::f32, 11, 203);
    const Tensor b = bench.random(dtype, 14, 203);
    for (const cpu::VectorGemm& kernels : cpu::vector_gemms()) {
      Floats alone;
      for (int64_t i = 0; i < a.rows * b.rows; ++i)
        alone.push_back(
            vector_products(bench, kernels, a.slice_rows(i / b.rows, 1), b.slice_rows(i % b.rows, 1), 1)[0]);
      EXPECT_EQ(vector_products(bench, kernels, a, b, 1), alone) << kernels.name;
    }
  }
}

TEST(VectorGemm, TheOpAddsItsBiasAndAddendOverManyTiles) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    Bench bench = reference_bench();
    const Tensor a = bench.random(DType::f32, 131, 75);
    const Tensor b = bench.random(dtype, 401, 75);
    const Tensor out = bench.random(DType::f32, a.rows, b.rows);
    const Tensor bias = bench.random(DType::f32, 1, b.rows);
    Floats expected = exact_products(bench.read(a), bench.read(b), a.cols, 2);
    const Floats addends = bench.read(out);
    const Floats biases = bench.read(bias);
    for (size_t i = 0; i < expected.size(); ++i) expected[i] += addends[i] + biases[i % biases.size()];
    bench.run(Gemm{.a = {a},
                   .b = {b},
                   .out = out,
                   .addend = out,
                   .bias = bias,
                   .fast_accumulation = true,
                   .factor = 2,
                   .settled_b = true});
    EXPECT_LT(relative_error(bench.read(out), expected), 1e-6);
  }
}

}  // namespace
}  // namespace octavo::testing
