#include "infer/schedule/drafter.h"

#include <gtest/gtest.h>

#include <cmath>

namespace octavo {
namespace {

constexpr std::array<int32_t, 1> kEndTokens{9};

/// Of a chain of seven like tokens, each drafted with this probability.
int32_t verified_of(Drafter& drafter, float probability) {
  drafter.propose({}, kMostDraftTokens);
  for (int64_t index = 0; index < kMostDraftTokens; ++index) drafter.extend_chain({1, std::log(probability)});
  return drafter.worth_verifying();
}

TEST(Drafter, AChainEndsWhereTheDraftDoubts) {
  Drafter drafter(DraftSource::model, kEndTokens);
  EXPECT_EQ(verified_of(drafter, 0.99F), kMostDraftTokens);
  EXPECT_EQ(verified_of(drafter, 0.05F), 2);
}

TEST(Drafter, AChainEndsBeforeAnEndToken) {
  Drafter drafter(DraftSource::model, kEndTokens);
  drafter.propose({}, kMostDraftTokens);
  for (const int32_t id : {1, 2, kEndTokens[0], 3}) drafter.extend_chain({id, 0});
  EXPECT_EQ(drafter.worth_verifying(), 2);
  EXPECT_EQ(drafter.chance_with(0), 0);
}

TEST(Drafter, ItTrustsADraftThatIsRightDespiteItsDoubt) {
  Drafter drafter(DraftSource::model, kEndTokens);
  for (int step = 0; step < 10; ++step) {
    for (int32_t accepted = verified_of(drafter, 0.05F); accepted > 0; --accepted) drafter.observe({}, 1);
  }
  EXPECT_EQ(verified_of(drafter, 0.05F), kMostDraftTokens);
}

TEST(Drafter, ItDropsADraftThatIsWrongThoughNoneOfItsTokensIsVerified) {
  Drafter drafter(DraftSource::model, kEndTokens);
  for (int step = 0; step < 30 && drafter.uses_model(); ++step) {
    drafter.propose({}, kMostDraftTokens);
    drafter.extend_chain({kEndTokens[0], 0});
    ASSERT_EQ(drafter.worth_verifying(), 0);
    drafter.observe({}, 1);
  }
  EXPECT_FALSE(drafter.uses_model());
}

}  // namespace
}  // namespace octavo
