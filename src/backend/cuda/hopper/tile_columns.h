#pragma once

#include "core/tensor.h"

namespace octavo::cuda {

/// Which columns of a product make up a tile.
struct TileColumns {
  int tiles;
  int step;         ///< from one tile to the next
  int second_half;  ///< from a tile's first column

  static TileColumns side_by_side(int64_t cols, int half) {
    return {static_cast<int>(ceil_div(cols, 2 * half)), 2 * half, half};
  }
};

}  // namespace octavo::cuda
