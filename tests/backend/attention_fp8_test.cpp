#include "backend/attention_check.h"

namespace octavo::testing {
namespace {

// Rounding to E4M3 has a relative error of 2.7%, to E5M2 of 5.3%, and INT8 moves a weight by about 1.3%. The output has
// rounded weights and values. A gradient has a rounded slope, whose two factors are rounded too, and one more operand.
constexpr double kOutputError = 0.045;
constexpr double kGradientError = 0.085;
/// Of the result's length along the true one. Rounding to E5M2 shortens it by 0.4%, and in a short row a few large
/// weights move it by about as much at random.
constexpr double kBias = 0.02;

/// Of a matrix with `cols` columns.
Floats columns(const Floats& values, int64_t cols, int64_t first, int64_t count) {
  Floats picked;
  for (auto row = values.begin(); row != values.end(); row += cols)
    picked.insert(picked.end(), row + first, row + first + count);
  return picked;
}

void expect_near(const char* name, const Floats& actual, const Floats& expected, double error) {
  SCOPED_TRACE(name);
  const auto dot = [&](const Floats& other) {
    return std::inner_product(expected.begin(), expected.end(), other.begin(), 0.0, std::plus(),
                              std::multiplies<double>());
  };
  EXPECT_LT(relative_error(actual, expected), error);
  EXPECT_NEAR(dot(actual) / dot(expected), 1, kBias);
}

void expect_near(const AttentionCase& c, const AttentionResults& actual, const AttentionResults& expected) {
  SCOPED_TRACE(::testing::Message() << c.rows << " rows, head size " << c.heads.size);
  const int64_t queries = c.heads.query_cols();
  const int64_t keys = c.heads.key_cols();
  expect_near("output", actual.out, expected.out, kOutputError);
  for (const auto& [name, first, count] :
       {std::tuple{"queries", int64_t{0}, queries}, {"keys", queries, keys}, {"values", queries + keys, keys}}) {
    expect_near(name, columns(actual.qkv_grad, c.cols(), first, count),
                columns(expected.qkv_grad, c.cols(), first, count), kGradientError);
  }
}

AttentionCase equal_rows(const Heads& heads, int32_t count, int32_t length) {
  return {.dtype = DType::bf16,
          .heads = heads,
          .lengths = std::vector<int32_t>(count, length),
          .rows = int64_t{count} * length,
          .feeds_fp8 = true,
          .fp8 = true};
}

/// Of `make(row, col, random value)`.
template <class Make>
Tensor shaped(Bench& bench, int64_t rows, int64_t cols, Make make) {
  Floats values = bench.read(bench.random(DType::f32, rows, cols));
  for (int64_t i = 0; i < rows * cols; ++i) values[i] = make(i / cols, i % cols, values[i]);
  return bench.of(DType::bf16, rows, values);
}

void expect_the_definition(Bench& bench, const AttentionCase& c, const Tensor& qkv, const Tensor& grad) {
  expect_near(c, attend(bench, c, qkv, grad), by_definition(c, bench.read(qkv), bench.read(grad)));
}

class Fp8AttentionTest : public OnEachDevice {};

TEST_P(Fp8AttentionTest, MatchesTheDefinitionInBothDirections) {
  AttentionCase unaligned = equal_rows({2, 1, 64}, 2, 200);
  unaligned.grad_shift = 1;
  for (const AttentionCase& c :
       {equal_rows({1, 1, 128}, 1, 128), equal_rows({2, 2, 64}, 3, 128), equal_rows({4, 2, 128}, 2, 384),
        equal_rows({6, 2, 64}, 2, 256), equal_rows({3, 1, 128}, 3, 129), equal_rows({2, 1, 64}, 2, 449),
        equal_rows({1, 1, 128}, 1, 1500), equal_rows({10, 5, 64}, 30, 130), unaligned}) {
    Bench bench(backend());
    const Tensor qkv = bench.random(c.dtype, c.rows, c.cols());
    expect_the_definition(bench, c, qkv, random_grad(bench, c));
  }
}

TEST_P(Fp8AttentionTest, KeepsItsPrecisionBesideHugeChannels) {
  const AttentionCase c = equal_rows({2, 1, 128}, 2, 300);
  Bench bench(backend());
  // Keys with a large bias, as in Qwen2.5, and with channels that a norm's weight has blown up, as in Qwen3.
  const Tensor qkv = shaped(bench, c.rows, c.cols(), [&](int64_t /*row*/, int64_t col, float value) {
    const bool is_query = col < c.heads.query_cols();
    if (col >= c.heads.query_cols() + c.heads.key_cols()) return value / 1000;
    if (col % 32 == 5) return is_query ? value / 30 : value * 30;
    return col % 64 == 9 && !is_query ? value + 200 : value;
  });
  expect_the_definition(bench, c, qkv, random_grad(bench, c));
}

TEST_P(Fp8AttentionTest, TakesGradientsOfAnySize) {
  const AttentionCase c = equal_rows({2, 1, 64}, 1, 640);
  for (const float size : {1e-12F, 1e6F}) {
    Bench bench(backend());
    const Tensor grad = shaped(bench, c.rows, c.heads.query_cols(), [&](int64_t row, int64_t /*col*/, float value) {
      return row < 200 ? 0 : std::ldexp(value * size, static_cast<int>(-row % 9));
    });
    expect_the_definition(bench, c, bench.random(c.dtype, c.rows, c.cols()), grad);
  }
}

TEST_P(Fp8AttentionTest, TakesScoresThatRiseAndFallSteeply) {
  const AttentionCase c = equal_rows({2, 1, 64}, 1, 640);
  Bench bench(backend());
  // The second tile of keys scores 100 above the others in one head, and 100 below them in the other.
  const Tensor qkv = shaped(bench, c.rows, c.cols(), [&](int64_t row, int64_t col, float value) {
    if (col >= c.heads.query_cols() + c.heads.key_cols()) return value;
    if (col % c.heads.size != 0) return 0.0F;
    if (col < c.heads.query_cols()) return col == 0 ? 32.0F : -32.0F;
    return row / 128 == 1 ? 25.0F : 0.0F;
  });
  const Tensor grad = random_grad(bench, c);
  const AttentionResults actual = attend(bench, c, qkv, grad);
  const AttentionResults expected = by_definition(c, bench.read(qkv), bench.read(grad));
  const auto of_values = [&](const AttentionResults& results) {
    return columns(results.qkv_grad, c.cols(), c.cols() - c.heads.size, c.heads.size);
  };
  EXPECT_LT(relative_error(actual.out, expected.out), kOutputError);
  EXPECT_LT(relative_error(of_values(actual), of_values(expected)), kGradientError);
}

TEST_P(Fp8AttentionTest, PassesOnWhatIsNotFinite) {
  const AttentionCase c = equal_rows({1, 1, 64}, 1, 256);
  const auto has_nan = [](const Floats& values) {
    return !std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
  };
  for (const int64_t spoiled : {3, 64 + 3, 128 + 3, 192 + 3}) {
    Bench bench(backend());
    const auto spoil = [&](int64_t first) {
      return [=](int64_t row, int64_t col, float value) { return row == 77 && first + col == spoiled ? NAN : value; };
    };
    const Tensor qkv = shaped(bench, c.rows, c.cols(), spoil(0));
    EXPECT_TRUE(has_nan(attend(bench, c, qkv, shaped(bench, c.rows, 64, spoil(c.cols()))).qkv_grad)) << spoiled;
  }
}

TEST_P(Fp8AttentionTest, LosesNoSmallWeightsOfALongRow) {
  if (!backend().info().gpu) GTEST_SKIP() << "too long for the CPU";
  const AttentionCase c = equal_rows({2, 1, 128}, 1, 32768);
  Bench bench(backend());
  const Tensor qkv = bench.random(c.dtype, c.rows, c.cols());
  // Only the last queries count, each of which spreads its weight over all the keys.
  const Tensor grad = shaped(bench, c.rows, c.heads.query_cols(),
                             [](int64_t row, int64_t /*col*/, float value) { return row < 24576 ? 0 : value; });
  AttentionCase in_bf16 = c;
  in_bf16.fp8 = in_bf16.feeds_fp8 = false;
  AttentionResults actual = attend(bench, c, qkv, grad);
  AttentionResults expected = attend(bench, in_bf16, qkv, grad);
  for (Floats* out : {&actual.out, &expected.out}) out->erase(out->begin(), out->end() - std::ssize(*out) / 4);
  expect_near(c, actual, expected);
}

OCTAVO_ON_EACH_DEVICE(Fp8AttentionTest);

}  // namespace
}  // namespace octavo::testing
