#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "ops/adapters.h"

namespace octavo {

/// A row's adapter. Rows without one, and padding, have the rank 0.
struct RowAdapter {
  int32_t slot = -1;
  int32_t rank = 0;
};

/// However the rows are spread over the slots. With one count for each size of step, one graph serves every mix.
constexpr int64_t most_adapter_tiles(int64_t rows, int64_t slots) {
  return slots == 0 ? 0 : std::min(rows, rows / kAdapterTileRows + slots + 1);
}

/// Writes all of `tiles`.
inline void group_rows(std::span<const RowAdapter> rows, std::span<AdapterTile> tiles) {
  std::vector<int32_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t row) { return rows[row].slot; });
  std::ranges::fill(tiles, AdapterTile{});
  AdapterTile* tile = tiles.data();
  for (const int32_t row : order) {
    const int32_t slot = std::max(rows[row].slot, 0);
    if (tile->count == kAdapterTileRows || (tile->count > 0 && (tile->slot != slot || tile->rank != rows[row].rank)))
      ++tile;
    tile->slot = slot;
    tile->rank = rows[row].rank;
    tile->rows[tile->count++] = row;
  }
}

}  // namespace octavo
