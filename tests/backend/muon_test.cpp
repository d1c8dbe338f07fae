#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

class MuonTest : public OnEachDevice {};

/// Of an orthonormal basis of any size.
double cosine_basis(int64_t vector, int64_t index, int64_t size) {
  const auto n = static_cast<double>(size);
  return std::sqrt(2 / n) *
         std::cos(M_PI / n * (static_cast<double>(vector) + 0.5) * (static_cast<double>(index) + 0.5));
}

/// The matrix that has these singular values, with vectors of that basis.
Floats with_singular_values(int64_t rows, int64_t cols, const std::vector<double>& values) {
  Floats matrix(rows * cols);
  std::vector<float> right(cols);
  for (int64_t vector = 0; vector < std::ssize(values); ++vector) {
    for (int64_t col = 0; col < cols; ++col)
      right[col] = static_cast<float>(cosine_basis(cols - 1 - vector, col, cols));
    for (int64_t row = 0; row < rows; ++row) {
      const auto left = static_cast<float>(values[vector] * cosine_basis(vector, row, rows));
      for (int64_t col = 0; col < cols; ++col) matrix[row * cols + col] += left * right[col];
    }
  }
  return matrix;
}

std::vector<double> iterated(std::vector<double> values, int64_t longer_side) {
  const double norm = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  for (double& x : values) {
    x /= norm;
    for (int iteration = 0; iteration < 5; ++iteration)
      x = 3.4445 * x - 4.775 * std::pow(x, 3) + 2.0315 * std::pow(x, 5);
    x *= 0.2 * std::sqrt(longer_side);
  }
  return values;
}

TEST_P(MuonTest, MovesEachSingularValueByThePolynomial) {
  // Two of each shape make a batch. The largest take several strips.
  const std::vector<std::pair<int64_t, int64_t>> shapes{{1, 9},     {64, 64},    {37, 101},   {200, 72},
                                                        {130, 130}, {600, 1100}, {1100, 600}, {640, 640}};
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Bench bench(backend());
    Orthogonalize op;
    std::vector<Floats> expected;
    for (const auto& [rows, cols] : shapes) {
      for (const double size : {1e-4, 30.0}) {
        std::vector<double> values(std::min(rows, cols));
        for (size_t index = 0; index < values.size(); ++index)
          values[index] = size / std::pow(index + 1, size < 1 ? 0.3 : 0.6);
        op.matrices.push_back(bench.of(dtype, rows, with_singular_values(rows, cols, values)));
        expected.push_back(with_singular_values(rows, cols, iterated(values, std::max(rows, cols))));
      }
    }
    bench.run(op);
    // PyTorch's iterations in BF16 are 1 to 3% off.
    const double tolerance = is_reference() && dtype == DType::f32 ? 1e-4 : 0.015;
    for (size_t index = 0; index < expected.size(); ++index)
      EXPECT_LT(relative_error(bench.read(op.matrices[index]), expected[index]), tolerance)
          << op.matrices[index].describe();
  }
}

TEST_P(MuonTest, StaysBoundedOnAMatrixOfLowRankAndLeavesZeroAlone) {
  Bench bench(backend());
  const Tensor low = bench.of(DType::bf16, 256, with_singular_values(256, 700, {5, 1, 1e-2}));
  const Tensor zero = bench.of(DType::bf16, 256, Floats(size_t{256} * 700));
  bench.run(Orthogonalize{{low, zero}});
  const Floats values = bench.read(low);
  const double norm =
      std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0)) / Orthogonalize::factor_for(low);
  EXPECT_GT(norm, 1.2);  // three values near 1
  EXPECT_LT(norm, 3);    // and a little amplified rounding
  EXPECT_EQ(bench.read(zero), Floats(values.size()));
}

TEST_P(MuonTest, TakesNesterovsDirectionAndSkipsWithTheStep) {
  constexpr int64_t kSize = 4112;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const int32_t skipped : {0, 1}) {
      Bench bench(backend());
      const StepControl* control = bench.put<StepControl>(
          {{.rounding_key = 3, .learning_rate = 0.25F, .clip_factor = 0.5F, .skipped = skipped}});
      const Tensor grads = bench.random(dtype, 1, kSize);
      const Tensor momentum = bench.random(dtype, 1, kSize);
      const Tensor weights = bench.random(dtype, 1, kSize);
      const Floats grad = bench.read(grads);
      Floats kept = bench.read(momentum);
      Floats moved = bench.read(weights);
      for (int64_t i = 0; i < kSize && skipped == 0; ++i) {
        kept[i] = 0.9F * kept[i] + 0.1F * 0.5F * grad[i];
        moved[i] = moved[i] * (1 - 0.25F * 0.4F) - 0.25F * (0.9F * kept[i] + 0.1F * 0.5F * grad[i]);
      }
      bench.run(MuonMomentum{0.9F, control, grads, momentum});
      bench.run(MuonUpdate{0.4F, control, weights, grads});
      EXPECT_LT(relative_error(bench.read(momentum), kept), tolerance_of(dtype));
      EXPECT_LT(relative_error(bench.read(weights), moved), tolerance_of(dtype));
      EXPECT_EQ(bench.read(grads), Floats(kSize));
    }
  }
}

TEST_P(MuonTest, ClipsOnlyTheHeadsOverTheLimit) {
  Bench bench(backend());
  const Tensor queries = bench.random(DType::bf16, 9, 45);
  Floats expected = bench.read(queries);
  for (int64_t index = 45; index < int64_t{5} * 45; ++index) expected[index] /= 4;  // the second head's rows
  bench.run(ClipScores{bench.of(DType::f32, 1, {99, 400, 100}), 100, 4, bench.put<StepControl>({{}}), queries, 3});
  EXPECT_EQ(bench.read(queries), expected);
}

OCTAVO_ON_EACH_DEVICE(MuonTest);

class ChannelTest : public OnEachDevice {};

TEST_P(ChannelTest, ARankExchangesWithItself) {
  const std::unique_ptr<Channel> channel = backend().connect({.broadcast = [](std::span<std::byte> /*bytes*/) {}});
  if (!channel) GTEST_SKIP() << "MPI moves the host's memory";
  Bench bench(backend());
  const Collective exchange{Collective::Kind::all_to_all, bench.random(DType::bf16, 6, 40),
                            bench.empty(DType::bf16, 6, 40)};
  backend().record([&] { channel->run({&exchange, 1}); })();
  EXPECT_EQ(bench.read(exchange.part), bench.read(exchange.whole));
}

OCTAVO_ON_EACH_DEVICE(ChannelTest);

}  // namespace
}  // namespace octavo::testing
