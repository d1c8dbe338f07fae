#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

struct AdapterCase {
  DType dtype;
  int64_t inputs;
  std::vector<int64_t> parts;  ///< the outputs of each
  bool activates = false;
};

constexpr int64_t kAdaptedRows = 23;
constexpr int64_t kHighestRank = 48;

/// Rows out of order, a full tile, one with no adapter and one of padding.
const std::vector<AdapterTile> kTiles{{2, 48, 16, {22, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 1, 3, 5, 7}},
                                      {0, 0, 3, {9, 13, 11}},
                                      {0, 16, 3, {21, 15, 17}},
                                      {1, 32, 1, {19}},
                                      {}};

/// Sums in double precision, one value at a time.
Floats expected_sums(const Bench& bench, const AddAdapters& op) {
  const auto [x, a, b] = std::tuple(bench.read(op.x), bench.read(op.bank.a), bench.read(op.bank.b));
  Floats y = bench.read(op.y);
  for (const AdapterTile& tile : kTiles) {
    for (const int32_t row : std::span(tile.rows).first(tile.count)) {
      for (int64_t index = 0; index < op.bank.parts * tile.rank; ++index) {
        const auto [part, k] = std::pair(index / tile.rank, index % tile.rank);
        const float* a_row = &a[((tile.slot * op.bank.parts + part) * kHighestRank + k) * op.x.cols];
        const double narrow = std::inner_product(a_row, a_row + op.x.cols, &x[row * op.x.cols], 0.0);
        for (int64_t col = 0; col < op.y.cols; ++col) {
          if (op.bank.part_of(col) != part) continue;
          y[row * op.y.cols + col] += static_cast<float>(narrow * b[(tile.slot * op.y.cols + col) * kHighestRank + k]);
        }
      }
    }
  }
  return y;
}

Floats swiglu_of(const Floats& y, int64_t cols) {
  Floats out;
  for (int64_t index = 0; index < kAdaptedRows * cols; ++index) {
    const float* gate = &y[index / cols * 2 * cols + index % cols];
    out.push_back(*gate / (1 + std::exp(-*gate)) * gate[cols]);
  }
  return out;
}

class AdaptersTest : public OnEachDevice {};

TEST_P(AdaptersTest, EachRowGetsItsOwnAdapter) {
  const std::vector<AdapterCase> cases{{DType::bf16, 1160, {1056, 64, 32}}, {DType::bf16, 72, {1120, 1120}, true},
                                       {DType::bf16, 2088, {96}},           {DType::bf16, 40, {192}, true},
                                       {DType::bf16, 37, {30, 10, 10}},     {DType::f32, 300, {259}},
                                       {DType::f32, 30, {37, 37}, true}};
  for (const auto& [dtype, inputs, parts, activates] : cases) {
    Bench bench(backend());
    const int64_t outputs = std::accumulate(parts.begin(), parts.end(), int64_t{0});
    AddAdapters op{.bank = {bench.random(dtype, 3 * std::ssize(parts) * kHighestRank, inputs),
                            bench.random(dtype, 3 * outputs, kHighestRank), std::ssize(parts)},
                   .tiles = {bench.put(kTiles), std::ssize(kTiles)},
                   .x = bench.random(dtype, kAdaptedRows, inputs),
                   .y = bench.random(dtype, kAdaptedRows, outputs),
                   .activated = activates ? bench.empty(dtype, kAdaptedRows, outputs / 2) : Tensor{}};
    if (parts.size() > 1) op.bank.second = parts[0];
    if (parts.size() > 2) op.bank.third = parts[0] + parts[1];
    const Floats sums = expected_sums(bench, op);
    const Floats expected = activates ? swiglu_of(sums, outputs / 2) : sums;
    bench.run(op);
    const Tensor& out = activates ? op.activated : op.y;
    for (int64_t row = 0; row < kAdaptedRows; ++row) {  // apart, since those without an adapter are far smaller
      const Floats own(expected.begin() + row * out.cols, expected.begin() + (row + 1) * out.cols);
      // x · aᵀ is rounded, and then the result.
      EXPECT_LT(relative_error(bench.read(out.slice_rows(row, 1)), own), 2 * tolerance_of(dtype))
          << inputs << ' ' << row;
    }
  }
}

OCTAVO_ON_EACH_DEVICE(AdaptersTest);

}  // namespace
}  // namespace octavo::testing
