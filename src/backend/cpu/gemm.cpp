#include <algorithm>

#include "backend/cpu/blas.h"
#include "backend/cpu/blocks.h"
#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

/// Applies the scales of blocks and rows.
Tensor widen(const ScaledTensor& operand, Arena& scratch) {
  const Tensor& tensor = operand.values;
  if (tensor.dtype == DType::f32) return tensor;
  const Tensor wide = scratch.matrix(DType::f32, tensor.rows, tensor.cols);
  if (scratch.dry()) return wide;
  for_each_row(tensor.rows, 0, [&](int64_t row, Row /*spare*/) {
    const Row values(static_cast<float*>(wide.at(row)), tensor.cols);
    load_row(tensor, row, values);
    if (operand.blocks != Blocks::none) apply_block_scales(operand, row, values);
  });
  return wide;
}

float scale_of(const ScaledTensor& operand) {
  return operand.scales && operand.blocks == Blocks::none ? *operand.scales.as<float>() : 1.0F;
}

/// Large tiles waste the least on packing, as long as there are enough of them for the threads.
int64_t tile_size(const Tensor& out) {
  int64_t size = 512;
  while (size > 64 && ceil_div(out.rows, size) * ceil_div(out.cols, size) < 4) size /= 2;
  return size;
}

/// Adds the addend and the bias to a tile's products, and stores it.
void finish_tile(const Gemm& op, int64_t first_row, int64_t first_col, const Tensor& tile) {
  const std::vector<float> bias = load_all(op.bias.slice_cols(first_col, tile.cols), tile.cols);
  std::vector<float> addend(tile.cols);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Row values(static_cast<float*>(tile.at(row)), tile.cols);
    if (op.addend) load_floats(op.addend.at(first_row + row, first_col), op.addend.dtype, addend);
    for (int64_t col = 0; col < tile.cols; ++col) values[col] = values[col] + addend[col] + bias[col];
    store_floats(values, op.out.dtype, op.out.at(first_row + row, first_col));
  }
}

}  // namespace

void execute(const Gemm& op, Arena& scratch) {
  const Tensor a = widen(op.a, scratch);
  const Tensor b = widen(op.b, scratch);
  if (scratch.dry()) return;

  const int64_t size = tile_size(op.out);
  const int64_t across = ceil_div(op.out.cols, size);
  parallel_for(ceil_div(op.out.rows, size) * across, [&](int64_t index) {
    const int64_t row = index / across * size;
    const int64_t col = index % across * size;
    const int64_t rows = std::min(size, op.out.rows - row);
    const int64_t cols = std::min(size, op.out.cols - col);
    thread_local std::vector<float> tile;
    tile.resize(std::max<size_t>(tile.size(), rows * cols));
    multiply({.a = {static_cast<float*>(op.a_transposed ? a.at(0, row) : a.at(row)), a.stride, op.a_transposed},
              .b = {static_cast<float*>(op.b_transposed ? b.at(0, col) : b.at(col)), b.stride, !op.b_transposed},
              .out = tile.data(),
              .out_stride = cols,
              .m = rows,
              .n = cols,
              .k = op.depth(),
              .scale = op.factor * scale_of(op.a) * scale_of(op.b)});
    finish_tile(op, row, col, Tensor::dense(tile.data(), DType::f32, rows, cols));
  });
}

}  // namespace octavo::cpu
