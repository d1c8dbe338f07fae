#include "infer/schedule/beam_search.h"

#include <gtest/gtest.h>

namespace octavo {
namespace {

/// Whether two beams go on after a first step whose likeliest token ends, at a log-probability of −0.5.
bool goes_on(float next_best, double length_penalty) {
  constexpr int32_t kEnd = 0;
  Request request;
  request.beams = 2;
  request.max_tokens = 10;
  request.length_penalty = length_penalty;
  request.end_tokens = {kEnd};
  BeamSearch search(request);
  search.offer(0, std::vector<Choice>{{kEnd, -0.5F}, {1, next_best}, {2, -20}});
  return !search.advance().empty();
}

TEST(BeamSearchTest, EndsOnlyOnceNoBeamCanBeatTheBestAtAnyLength) {
  EXPECT_TRUE(goes_on(-4.9F, 1));  // nine certain tokens more would make that −0.49
  EXPECT_FALSE(goes_on(-5.1F, 1));
  EXPECT_FALSE(goes_on(-0.6F, 0));
  EXPECT_FALSE(goes_on(-0.6F, -1));
}

}  // namespace
}  // namespace octavo
