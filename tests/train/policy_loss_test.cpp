#include "train/objectives/policy_loss.h"

#include <gmock/gmock.h>

#include <vector>

namespace octavo {
namespace {

TEST(PolicyLoss, ATokenCountsAsMuchMoreAsTheEngineUnderratedItUpToTheCap) {
  for (const auto& [likelier, weight] : {std::pair{0.25, 0.25}, {1.5, 1.5}, {40.0, 2.0}}) {
    const PolicyTerm term({-3, -3, -3 - std::log(likelier)}, 0.5, 0.2, 2);
    EXPECT_NEAR(term.gradient(), -0.5 * weight, 1e-12);
  }
}

TEST(PolicyLoss, EqualRewardsHaveNoAdvantage) {
  std::vector<double> rewards(7, 1e15 / 3);
  to_advantages(rewards);
  EXPECT_THAT(rewards, ::testing::Each(0));
}

}  // namespace
}  // namespace octavo
