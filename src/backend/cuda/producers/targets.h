#pragma once

#include <span>

#include "backend/cuda/execute.h"

namespace octavo::cuda {

/// A producer's kernel works on square tiles of this size, so that both layouts are written in whole 128-byte lines.
constexpr int kTile = 128;
static_assert(kTile == kBlockSize, "a tile holds whole blocks");

inline Tensor with_padding(Tensor tensor) {
  tensor.rows = padded(tensor.rows);
  tensor.cols = padded(tensor.cols);
  return tensor;
}

/// One output of a producer's kernel: some or all of the columns of a Layouts.
struct Target {
  Tensor plain;
  Tensor fp8;             ///< the padding that the kernel must zero counts among its rows and columns
  Tensor fp8_transposed;  ///< likewise
  DType format = DType::e4m3;
  Scale* scale = nullptr;
  bool record_amax = false;
  Tensor column_sums;
  Tensor tile_sums;  ///< FP32 [tiles down, cols]
  Blocks blocks = Blocks::none;
  Tensor block_scales;
  Tensor transposed_block_scales;

  bool has_blocks() const { return blocks != Blocks::none && (fp8 || fp8_transposed); }

  /// Columns `first` to `first + cols` of `out`. With blocks, only strips may be divided, and only between them.
  static Target of(const Layouts& out, int64_t first, int64_t cols);
};

struct Extent {
  int64_t rows = 0;
  int64_t cols = 0;
  const int32_t* live_rows = nullptr;
};

/// Gives the targets their workspace, and returns the grid that covers them.
dim3 prepare_targets(std::span<Target> targets, const Extent& extent, const Queue& queue);

/// Writes the plain and the block-scaled forms of `target` from FP32 values.
void cast_to_blocks(const Tensor& exact, const Target& target, const Queue& queue);

/// The same for a scale in each row.
void cast_to_rows(const Tensor& exact, const Target& target, const Queue& queue);

/// Adds up the sums that the kernel left for each tile.
void finish_targets(std::span<const Target> targets, const Queue& queue);

}  // namespace octavo::cuda
