#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace octavo {

constexpr int64_t kLongestPiece = int64_t{1} << 20;

/// A document somewhere in the cache. A run holds one for each example, so it is small.
struct Piece {
  int64_t start : 42;
  int64_t length : 22;
};

struct Packing {
  std::vector<Piece> pieces;
  std::vector<int64_t> row_starts{0};  ///< in `pieces`, and then their number
};

/// Fills rows of `room` tokens with whole pieces, none of which is longer. It keeps close to a shuffled order that
/// follows from `key`, so a row is a fair sample of the lengths. A resumed run relies on the result: it must never
/// change.
Packing pack_rows(std::span<const Piece> pieces, int64_t room, uint64_t key);

}  // namespace octavo
