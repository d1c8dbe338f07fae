#include "data/batches/shuffle.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <vector>

#include "core/error.h"

namespace octavo {
namespace {

using ::testing::ElementsAre;

std::vector<int64_t> order_of(int64_t size, uint64_t key) {
  const Permutation permutation(size, key);
  std::vector<int64_t> order(size);
  for (int64_t index = 0; index < size; ++index) order[index] = permutation(index);
  return order;
}

TEST(Permutation, VisitsEverythingOnce) {
  for (const int64_t size : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    std::vector<int64_t> order = order_of(size, 5);
    std::ranges::sort(order);
    for (int64_t index = 0; index < size; ++index) ASSERT_EQ(order[index], index) << size;
  }
  EXPECT_THROW(Permutation(3, 5)(3), Error);
}

TEST(Permutation, GivesEveryOrderOfATinySizeEquallyOften) {
  std::map<std::vector<int64_t>, int> counts;
  for (uint64_t key = 0; key < 24'000; ++key) ++counts[order_of(4, key)];
  EXPECT_EQ(counts.size(), 24);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 125);  // four deviations
}

TEST(Permutation, SendsNeighboursFarApart) {
  const std::vector<int64_t> order = order_of(100'000, 1);
  double distance = 0;
  for (size_t i = 1; i < order.size(); ++i) distance += static_cast<double>(std::abs(order[i] - order[i - 1]));
  EXPECT_NEAR(distance / 1e10, 1.0 / 3, 0.005);
}

// A checkpoint holds only a position in the order, so a change here would change the data of a resumed run.
TEST(Permutation, NeverChanges) {
  EXPECT_THAT(order_of(8, 1), ElementsAre(7, 4, 1, 5, 0, 2, 3, 6));
  EXPECT_EQ(Permutation(1'000'003, 2)(12'345), 571'164);
  EXPECT_EQ(Permutation(INT64_MAX, 3)(0), 6'191'858'365'879'450'488);
}

}  // namespace
}  // namespace octavo
