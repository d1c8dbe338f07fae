#include "data/batches/packing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/random.h"

namespace octavo::testing {
namespace {

/// Sorted by length, as sentence collections often are. Each starts at its own index.
std::vector<Piece> sorted_pieces(int count, double median, int64_t longest) {
  std::vector<int64_t> lengths(count);
  for (int i = 0; i < count; ++i) {
    lengths[i] = std::min(static_cast<int64_t>(8 + median * std::exp(0.5 * random_normal(1, i))), longest);
  }
  std::ranges::sort(lengths);
  std::vector<Piece> pieces;
  pieces.reserve(count);
  for (const int64_t length : lengths) pieces.push_back({std::ssize(pieces), length});
  return pieces;
}

std::vector<int64_t> order_of(const Packing& packing) {
  std::vector<int64_t> order;
  order.reserve(packing.pieces.size());
  for (const Piece& piece : packing.pieces) order.push_back(piece.start);
  return order;
}

TEST(Packing, FillsRowsTightlyWithEachPieceOnce) {
  for (const auto& [median, room] : {std::pair(15, 64), {15, 128}, {15, 2048}, {300, 1024}}) {
    const std::vector<Piece> pieces = sorted_pieces(20'000, median, room);
    const Packing packing = pack_rows(pieces, room, 3);
    int64_t total = 0;
    for (size_t row = 0; row + 1 < packing.row_starts.size(); ++row) {
      int64_t used = 0;
      for (int64_t i = packing.row_starts[row]; i < packing.row_starts[row + 1]; ++i) used += packing.pieces[i].length;
      ASSERT_LE(used, room);
      total += used;
    }
    EXPECT_GT(static_cast<double>(total) / static_cast<double>(room * (packing.row_starts.size() - 1)), 0.98) << room;
    std::vector<int64_t> order = order_of(packing);
    std::ranges::sort(order);
    EXPECT_EQ(order, order_of({pieces}));
  }
}

TEST(Packing, RowsAreNotSortedByLength) {
  const Packing packing = pack_rows(sorted_pieces(20'000, 15, 512), 512, 3);
  for (size_t row = 0; row + 2 < packing.row_starts.size(); ++row) {
    const auto pieces = std::span(packing.pieces).first(packing.row_starts[row + 1]).subspan(packing.row_starts[row]);
    const auto is_short = [](const Piece& piece) { return piece.start < 10'000; };
    EXPECT_TRUE(std::ranges::any_of(pieces, is_short) && !std::ranges::all_of(pieces, is_short)) << row;
  }
}

TEST(Packing, FollowsFromTheKeyAndNeverChanges) {
  const std::vector<Piece> pieces{{0, 5}, {1, 3}, {2, 8}, {3, 2}, {4, 6}, {5, 4}, {6, 1}, {7, 3}};
  EXPECT_EQ(order_of(pack_rows(pieces, 8, 1)), (std::vector<int64_t>{7, 1, 3, 4, 6, 5, 0, 2}));
  EXPECT_NE(order_of(pack_rows(pieces, 8, 2)), order_of(pack_rows(pieces, 8, 1)));
}

}  // namespace
}  // namespace octavo::testing
