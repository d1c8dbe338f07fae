#include <cfloat>
#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

class ScalingTest : public OnEachDevice {
 protected:
  /// The multiplier after each of the amaxes, with a history of three.
  static Floats multipliers(DType format, int32_t margin, AmaxRule rule, const Floats& amaxes) {
    Bench bench(backend());
    const UpdateScales op{bench.put<Scale>({{}, {.largest = fp8_largest(format)}}), bench.of(DType::f32, 2, Floats(6)),
                          margin, rule};
    Floats result;
    for (const float amax : amaxes) {
      bench.run(Cast{bench.of(DType::f32, 1, {amax / 2, -amax}), {.scale = op.scales + 1, .record_amax = true}});
      bench.run(op);
      const Scale scale = bench.get(op.scales + 1);
      EXPECT_EQ(scale.amax, 0);
      EXPECT_EQ(scale.inverse, 1 / scale.multiplier);
      result.push_back(scale.multiplier);
    }
    EXPECT_EQ(bench.get(op.scales).multiplier, 1) << "the neighbour recorded nothing";
    return result;
  }
};

TEST_P(ScalingTest, FollowsTheMaximumOfTheHistory) {
  // The 8 counts for three updates.
  EXPECT_EQ(multipliers(DType::e4m3, 0, AmaxRule::max, {2, 8, 1, 4, 0.5, 0.25, 3}),
            (Floats{224, 56, 56, 56, 112, 112, 448.0F / 3}));
}

TEST_P(ScalingTest, FollowsTheMostRecentWithAMargin) {
  EXPECT_EQ(multipliers(DType::e5m2, 3, AmaxRule::most_recent, {2, 8, 0, 7}), (Floats{3584, 896, 896, 1024}));
}

TEST_P(ScalingTest, StaysWhileTheHistoryIsAllZero) {
  EXPECT_EQ(multipliers(DType::e4m3, 0, AmaxRule::max, {0, 4, 0, 0, 0, 0, 16}),
            (Floats{1, 112, 112, 112, 112, 112, 28}));
}

TEST_P(ScalingTest, NonFiniteAmaxNeverEntersTheHistory) {
  EXPECT_EQ(multipliers(DType::e4m3, 0, AmaxRule::max, {4, INFINITY, NAN, 1, 1, 1}),
            (Floats{112, 112, 112, 112, 112, 448}));
}

TEST_P(ScalingTest, IsCappedAtTheLargestFloat) {
  EXPECT_EQ(multipliers(DType::e5m2, 0, AmaxRule::max, {1e-36F}), Floats{FLT_MAX});
}

TEST_P(ScalingTest, CopiesOnlyTheScalesThatAreGiven) {
  Bench bench(backend());
  const Scale* from = bench.put(std::vector<Scale>{{.inverse = 2}, {.inverse = 3}});
  CopyScales op{.to = bench.put(std::vector<Scale>(CopyScales::kMost, {.inverse = 7}))};
  op.from.front() = from + 1;
  op.from.back() = from;
  bench.run(op);
  Floats inverses;
  for (size_t index = 0; index < CopyScales::kMost; ++index) inverses.push_back(bench.get(op.to + index).inverse);
  EXPECT_EQ(inverses, (Floats{3, 7, 7, 7, 7, 7, 7, 2}));
}

TEST_P(ScalingTest, UpdatesManyTablesWithLongHistories) {
  Bench bench(backend());
  std::vector<UpdateScales> tables;
  for (int index = 0; index < 70; ++index) {
    const int64_t rows = 1 + index % 3;
    Floats history(rows * (1 + 15 * index));
    std::iota(history.begin(), history.end(), 1.0F);
    tables.push_back(
        {bench.put(std::vector<Scale>(rows, {.amax = 0.5F, .largest = 448})), bench.of(DType::f32, rows, history)});
  }
  bench.run(UpdateManyScales{tables});
  for (const UpdateScales& table : tables) {
    const int64_t length = table.history.cols;
    Floats expected(table.history.size());
    std::iota(expected.begin(), expected.end(), 0.0F);
    for (int64_t row = 0; row < table.history.rows; ++row) {
      expected[row * length] = 0.5F;
      EXPECT_EQ(bench.get(table.scales + row).multiplier, 448 / expected[(row + 1) * length - 1]);
    }
    EXPECT_EQ(bench.read(table.history), expected);
  }
}

TEST_P(ScalingTest, FitsOneScaleToItsAmax) {
  Bench bench(backend());
  Scale* scale = bench.put<Scale>({{.amax = 7, .largest = 448}});
  bench.run(FitScale{scale, 1, FitScale::Mode::calibrate});
  EXPECT_EQ(bench.get(scale).multiplier, 32);
  bench.run(FitScale{scale, 0, FitScale::Mode::current});
  EXPECT_EQ(bench.get(scale).multiplier, 64);
  EXPECT_EQ(bench.get(scale).amax, 0);
}

TEST_P(ScalingTest, CurrentScaleIsOneWithoutAUsableAmax) {
  Bench bench(backend());
  for (const float amax : {0.0F, INFINITY}) {
    for (const FitScale::Mode mode : {FitScale::Mode::current, FitScale::Mode::guarded}) {
      Scale* scale = bench.put<Scale>({{0.5F, 2, amax, 448}});
      bench.run(FitScale{scale, 0, mode});
      EXPECT_EQ(bench.get(scale).multiplier, 1);
      EXPECT_EQ(bench.get(scale).inverse, 1);
      EXPECT_EQ(bench.get(scale).amax, mode == FitScale::Mode::guarded ? amax : 0);
    }
  }
}

OCTAVO_ON_EACH_DEVICE(ScalingTest);

}  // namespace
}  // namespace octavo::testing
