#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "infer/sampler.h"
#include "infer/text_stream.h"

namespace octavo {
namespace {

/// How often each of four tokens, with probabilities 0.1, 0.4, 0.3 and 0.2, is drawn.
std::array<double, 4> shares(const Sampling& sampling) {
  constexpr int kDraws = 20000;
  const std::array logits{std::log(1.0F), std::log(4.0F), std::log(3.0F), std::log(2.0F)};
  std::array<double, 4> counts{};
  for (int draw = 0; draw < kDraws; ++draw) {
    const Choice choice = sample(logits, sampling, draw);
    EXPECT_NEAR(choice.log_probability, logits.at(choice.id) - std::log(10.0), 1e-6);
    counts.at(choice.id) += 1.0 / kDraws;
  }
  return counts;
}

void expect_shares(const Sampling& sampling, const std::array<double, 4>& expected) {
  const std::array<double, 4> found = shares(sampling);
  for (size_t id = 0; id < 4; ++id) EXPECT_NEAR(found.at(id), expected.at(id), expected.at(id) == 0 ? 0 : 0.015) << id;
}

TEST(Sampler, FollowsTheTemperature) {
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
  expect_shares({.temperature = 1}, {0.1, 0.4, 0.3, 0.2});
  expect_shares({.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 9 / 30.0, 4 / 30.0});
}

TEST(Sampler, KeepsToTopKAndTopP) {
  expect_shares({.temperature = 1, .top_k = 2}, {0, 4 / 7.0, 3 / 7.0, 0});
  expect_shares({.temperature = 1, .top_p = 0.75}, {0, 4 / 9.0, 3 / 9.0, 2 / 9.0});
  expect_shares({.temperature = 1, .top_p = 0}, {0, 1, 0, 0});
}

TEST(TextStream, HoldsBackASplitCharacter) {
  TextStream stream({});
  EXPECT_EQ(stream.add("a\xe6"), "a");
  EXPECT_EQ(stream.add("\x97"), "");
  EXPECT_EQ(stream.add("\xa5\xff\xf0\x9f"), "日\uFFFD");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(TextStream, NeverShowsAStopString) {
  TextStream stream({"END", "\n\n"});
  EXPECT_EQ(stream.add("one E"), "one ");
  EXPECT_EQ(stream.add("NT two\n"), "ENT two");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.add("\nthree"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.finish(), "");
}

}  // namespace
}  // namespace octavo
