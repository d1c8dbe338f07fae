#include "compare/gap.h"

#include <gtest/gtest.h>

#include "core/statistics.h"

namespace octavo {
namespace {

Gap gap_of(const std::vector<double>& samples, double tolerance = 1) { return {mean_of(samples), samples, tolerance}; }

TEST(Gap, HasStudentsQuantiles) {
  // From the printed tables.
  for (const auto& [freedom, value] : {std::pair{1, 6.314}, {8, 1.860}, {9, 1.833}, {20, 1.725}, {120, 1.658}}) {
    EXPECT_NEAR(student_t(freedom), value, 1e-3) << freedom;
  }
}

TEST(Gap, DecidesOnlyBeyondTheNoise) {
  EXPECT_EQ(gap_of({0.1, 0.3, 0.2}).verdict, Verdict::pass);
  EXPECT_EQ(gap_of({1.5, 1.7, 1.6}).verdict, Verdict::fail);
  EXPECT_EQ(gap_of({0.8, 1.0, 0.9}).verdict, Verdict::inconclusive);
  EXPECT_EQ(gap_of({-9, -5, -7}).verdict, Verdict::inconclusive);  // the noise exceeds the tolerance
  EXPECT_EQ(gap_of({0, NAN}).verdict, Verdict::fail);
}

TEST(Gap, CountsTheSamplesThatWouldSettleIt) {
  // With a deviation of 0.1, t × 0.1 / √n first falls below 0.1 at n = 5.
  EXPECT_EQ(gap_of({0.8, 1.0, 0.9}).more_samples, 2);
  EXPECT_EQ(gap_of({0.5, 1.5}).more_samples, std::nullopt);
}

TEST(Gap, NeverPassesOnOneSample) {
  EXPECT_EQ(gap_of({0}).verdict, Verdict::inconclusive);
  EXPECT_EQ(gap_of({5}).verdict, Verdict::inconclusive);
  EXPECT_EQ(gap_of({11}).verdict, Verdict::fail);
}

}  // namespace
}  // namespace octavo
