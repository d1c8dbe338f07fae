#include "backend/cpu/rows.h"

#include <omp.h>

#include <algorithm>
#include <cstring>

#include "backend/cpu/blas.h"
#include "backend/cpu/blocks.h"

namespace octavo::cpu {
namespace {

constexpr int64_t kBlockRows = 32;

/// Waking the threads takes longer than most single blocks do.
void for_each_block(int64_t count, const std::function<void(int64_t)>& task) {
  count == 1 ? task(0) : parallel_for(count, task);
}

void store_transposed(const std::vector<uint8_t>& block, int64_t block_stride, int64_t first_row, const Tensor& to) {
  const int64_t rows = std::min(kBlockRows, padded(to.cols) - first_row);
  const uint8_t* from = block.data();
  for (int64_t col = 0; col < block_stride; ++col) {
    auto* target = static_cast<uint8_t*>(to.at(col, first_row));
    for (int64_t row = 0; row < rows; ++row) target[row] = from[row * block_stride + col];
  }
}

void store_fp8(const std::vector<uint8_t>& block, int64_t block_stride, int64_t first_row, const Layouts& out) {
  if (out.fp8_transposed) store_transposed(block, block_stride, first_row, out.fp8_transposed);
  if (!out.fp8) return;
  const int64_t rows = std::min(kBlockRows, padded(out.fp8.rows) - first_row);
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(out.fp8.at(first_row + row), &block[row * block_stride], block_stride);
  }
}

/// The cast has saturated them, which would hide an overflow.
void mark_infinities(std::span<const float> values, uint8_t* codes) {
  constexpr uint8_t kNan = 0x7f;  // in both formats
  for (size_t col = 0; col < values.size(); ++col) {
    if (!is_finite(values[col])) codes[col] = kNan;
  }
}

void produce_blocks(const Layouts& out, const Extent& extent, const std::function<void(int64_t, Row, Row)>& make) {
  std::vector<float> values(extent.rows * extent.cols);
  const Tensor exact = Tensor::dense(values.data(), DType::f32, extent.rows, extent.cols);
  produce({.plain = exact, .column_sums = out.column_sums}, extent, make);
  produce({.plain = out.plain}, extent, [&](int64_t row, Row made, Row /*spare*/) { load_row(exact, row, made); });
  if (out.fp8) cast_blocks({values.data(), extent.cols, 1}, out.scaled());
  if (out.fp8_transposed) cast_blocks({values.data(), 1, extent.cols}, out.scaled_transposed());
}

}  // namespace

std::vector<float> load_all(const Tensor& tensor, int64_t size) {
  std::vector<float> values(tensor ? tensor.size() : size);
  for (int64_t row = 0; tensor && row < tensor.rows; ++row) {
    load_row(tensor, row, Row(values).subspan(row * tensor.cols, tensor.cols));
  }
  return values;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
#pragma omp parallel for schedule(dynamic) num_threads(std::min(omp_get_max_threads(), kMostThreads))
  for (int64_t index = 0; index < count; ++index) task(index);
}

void for_each_row(int64_t rows, int64_t spare_size, const std::function<void(int64_t, Row)>& task) {
  for_each_block(ceil_div(rows, kBlockRows), [&](int64_t block) {
    std::vector<float> spare(spare_size);
    for (int64_t row = block * kBlockRows; row < std::min(rows, (block + 1) * kBlockRows); ++row) task(row, spare);
  });
}

void zero_after(const Documents& documents, const Tensor& out) {
  for (int64_t row = start_of(documents, documents.count, out.rows); row < out.rows; ++row)
    std::fill_n(static_cast<std::byte*>(out.at(row)), out.row_bytes(), std::byte{});
}

void produce(const Layouts& out, const Extent& extent, const std::function<void(int64_t, Row, Row)>& make) {
  if (!out.wanted()) return;
  if (out.blocks != Blocks::none) return produce_blocks(out, extent, make);
  const int64_t cols = extent.cols;
  const int64_t live = extent.live_rows != nullptr ? *extent.live_rows : extent.rows;
  const int64_t blocks = ceil_div(extent.rows, kBlockRows);
  const Tensor& fp8 = out.fp8 ? out.fp8 : out.fp8_transposed;
  std::vector<float> amaxes(blocks);
  std::vector<float> sums(out.column_sums ? blocks * cols : 0);

  for_each_block(blocks, [&](int64_t block) {
    std::vector<float> buffer(3 * cols);
    const Row values = Row(buffer).first(cols);
    std::vector<uint8_t> codes(fp8 ? kBlockRows * padded(cols) : 0);
    const int64_t first = block * kBlockRows;
    for (int64_t row = first; row < std::min(extent.rows, first + kBlockRows); ++row) {
      if (row < live) {
        make(row, values, Row(buffer).subspan(cols));
      } else {
        std::fill(values.begin(), values.end(), 0.0F);
      }
      if (out.plain) store_row(values, out.plain, row);
      if (fp8 || out.record_amax) amaxes[block] = absolute_max(values, amaxes[block]);
      if (fp8) {
        uint8_t* row_codes = &codes[(row - first) * padded(cols)];
        store_floats(values, fp8.dtype, row_codes, out.scale->multiplier);
        if (!is_finite(amaxes[block])) mark_infinities(values, row_codes);
      }
      if (!out.column_sums) continue;
      for (int64_t col = 0; col < cols; ++col) sums[block * cols + col] += values[col];
    }
    store_fp8(codes, padded(cols), first, out);
  });

  if (out.record_amax) out.scale->amax = absolute_max(amaxes, out.scale->amax);
  auto* total = out.column_sums.as<float>();
  for (int64_t block = 0; total != nullptr && block < blocks; ++block) {
    for (int64_t col = 0; col < cols; ++col) total[col] += sums[block * cols + col];
  }
}

}  // namespace octavo::cpu
