#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"
#include "core/formats.h"

namespace octavo::cpu {
namespace {

float product_of(const float* first, const float* second, int64_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += first[i] * second[i];
  return sum;
}

/// A row of x · aᵀ, as [parts, rank].
std::vector<float> projected_down(const AddAdapters& op, const AdapterTile& tile, int64_t row,
                                  const std::vector<float>& a) {
  const std::vector<float> x = load_all(op.x.slice_rows(row, 1));
  std::vector<float> narrow(op.bank.parts * tile.rank);
  for (int64_t index = 0; index < std::ssize(narrow); ++index) {
    const float sum = product_of(x.data(), &a[index * op.x.cols], op.x.cols);
    narrow[index] = op.x.dtype == DType::bf16 ? from_bf16(to_bf16(sum)) : sum;
  }
  return narrow;
}

void add_to_tile(const AddAdapters& op, const AdapterTile& tile) {
  const AdapterBank& bank = op.bank;
  std::vector<float> a(bank.parts * tile.rank * op.x.cols);
  for (int64_t index = 0; index < bank.parts * tile.rank; ++index) {
    load_row(bank.a, bank.first_of_a(tile.slot, index / tile.rank) + index % tile.rank,
             Row(a).subspan(index * op.x.cols, op.x.cols));
  }
  std::vector<float> b;
  if (tile.rank > 0) b = load_all(bank.b.slice_rows(tile.slot * op.y.cols, op.y.cols).slice_cols(0, tile.rank));
  for (const int32_t row : std::span(tile.rows).first(tile.count)) {
    const std::vector<float> narrow = projected_down(op, tile, row, a);
    std::vector<float> y = load_all(op.y.slice_rows(row, 1));
    for (int64_t col = 0; tile.rank > 0 && col < op.y.cols; ++col)
      y[col] += product_of(&narrow[bank.part_of(col) * tile.rank], &b[col * tile.rank], tile.rank);
    const Tensor& out = op.activated ? op.activated : op.y;
    for (int64_t col = 0; op.activated && col < out.cols; ++col) y[col] = op.activate(y[col], y[out.cols + col]);
    store_row(Row(y).first(out.cols), out, row);
  }
}

}  // namespace

void execute(const AddAdapters& op) {
  parallel_for(op.tiles.count, [&](int64_t index) {
    if (const AdapterTile& tile = op.tiles.all[index]; tile.rank > 0 || op.activated) add_to_tile(op, tile);
  });
}

}  // namespace octavo::cpu
