#include <algorithm>

#include "backend/cpu/blas.h"
#include "backend/cpu/blocks.h"
#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector_gemm.h"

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

/// Calls `fill(first_row, first_col, tile)` for the products of each tile, on all threads.
template <class Fill>
void for_each_tile(const Gemm& op, int64_t height, int64_t width, const Fill& fill) {
  const int64_t across = ceil_div(op.out.cols, width);
  parallel_for(ceil_div(op.out.rows, height) * across, [&](int64_t index) {
    const int64_t row = index / across * height;
    const int64_t col = index % across * width;
    const int64_t rows = std::min(height, op.out.rows - row);
    const int64_t cols = std::min(width, op.out.cols - col);
    thread_local std::vector<float> products;
    products.resize(std::max<size_t>(products.size(), rows * cols));
    const Tensor tile = Tensor::dense(products.data(), DType::f32, rows, cols);
    fill(row, col, tile);
    finish_tile(op, row, col, tile);
  });
}

void multiply_with_blas(const Gemm& op, Arena& scratch) {
  const Tensor a = widen(op.a, scratch);
  const Tensor b = widen(op.b, scratch);
  if (scratch.dry()) return;
  const int64_t size = tile_size(op.out);
  for_each_tile(op, size, size, [&](int64_t row, int64_t col, const Tensor& tile) {
    multiply({.a = {static_cast<float*>(op.a_transposed ? a.at(0, row) : a.at(row)), a.stride, op.a_transposed},
              .b = {static_cast<float*>(op.b_transposed ? b.at(0, col) : b.at(col)), b.stride, !op.b_transposed},
              .out = tile.as<float>(),
              .out_stride = tile.cols,
              .m = tile.rows,
              .n = tile.cols,
              .k = op.depth(),
              .scale = op.factor * scale_of(op.a) * scale_of(op.b)});
  });
}

void multiply_with_vectors(const Gemm& op, const VectorGemm& kernels, Arena& scratch) {
  const Tensor& a = op.a.values;
  const Tensor& b = op.b.values;
  // The spare columns keep rows whose size is a power of two from sharing the cache's sets.
  const Tensor packed = scratch.matrix(DType::f32, a.rows, VectorGemm::packed_size(a.cols) + kPadding);
  if (scratch.dry()) return;
  for_each_row(a.rows, 0, [&](int64_t row, Row /*spare*/) {
    kernels.pack(Row(static_cast<float*>(a.at(row)), a.cols), b.dtype, static_cast<float*>(packed.at(row)));
  });
  constexpr int64_t kCachedBytes = 384 << 10;  // of a tile's rows, which must stay in a core's own cache
  constexpr int64_t kUnit = 12;                // which the rows and the columns of every kernel's own tile divide
  const int64_t height = std::clamp<int64_t>(kCachedBytes / packed.row_bytes() / kUnit, 2, 6) * kUnit;
  for_each_tile(op, height, 8 * kUnit, [&](int64_t row, int64_t col, const Tensor& tile) {
    kernels.multiply(packed.slice_rows(row, tile.rows), b.slice_rows(col, tile.cols), op.factor, tile);
  });
}

}  // namespace

void execute(const Gemm& op, Arena& scratch) {
  const Arena::Scope scope(scratch);
  if (op.low_rank) {
    for (const Gemm& term : op.with_low_rank_apart()) execute(term, scratch);
    return;
  }
  const bool suits_vectors =
      op.a.values.dtype == DType::f32 && op.fast_accumulation && op.settled_b && !op.a_transposed && !op.b_transposed;
  if (suits_vectors && !vector_gemms().empty()) return multiply_with_vectors(op, vector_gemms().front(), scratch);
  multiply_with_blas(op, scratch);
}

void execute(const DownProjections& op, Arena& scratch) {
  for (const auto& product : op.products) execute(op.as_gemm(product), scratch);
}

void execute(const OuterProducts& op, Arena& scratch) {
  for (const auto& product : op.products) execute(OuterProducts::as_gemm(product), scratch);
}

}  // namespace octavo::cpu
