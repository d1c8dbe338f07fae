#include "quant/quantizer.h"

#include "ops/block_scales.h"

namespace octavo {

Layouts Quantizer::place(Arena& arena, int64_t rows, int64_t cols, Orientations wanted) const {
  if (!*this || !(wanted.rowwise || wanted.transposed)) return {};
  const auto scales = [&](int64_t down, int64_t across) {
    return blocks == Blocks::none ? Tensor{} : place_block_scales(arena, blocks, down, across);
  };
  Layouts layouts{.scale = scale, .blocks = blocks, .label = label};
  if (wanted.rowwise) {
    layouts.fp8 = arena.matrix(format, rows, cols);
    layouts.block_scales = scales(rows, cols);
  }
  if (wanted.transposed) {
    layouts.fp8_transposed = arena.matrix(format, cols, rows);
    layouts.transposed_block_scales = scales(cols, rows);
  }
  return layouts;
}

}  // namespace octavo
