#include "backend/cuda/attention/band.cuh"

namespace octavo::cuda {
namespace {

__global__ void find_reaches(const Documents documents, int rows, int window, Reach* reaches) {
  const int row = static_cast<int>(global_thread());
  if (row >= rows) return;
  if (documents.starts == nullptr) {
    const int length = static_cast<int>(documents.longest);
    const int start = row / length * length;
    reaches[row] = row / length >= documents.count
                       ? Reach{row + 1, row}
                       : Reach{max(start, row + 1 - window), min(start + length, row + window)};
    return;
  }
  int begun = 0;  // how many documents start at or before the row, the end of the last counting as one
  for (int beyond = static_cast<int>(documents.count) + 1; begun < beyond;) {
    const int middle = (begun + beyond) / 2;
    if (documents.starts[middle] <= row) {
      begun = middle + 1;
    } else {
      beyond = middle;
    }
  }
  reaches[row] = begun > documents.count ? Reach{row + 1, row}
                                         : Reach{max(documents.starts[begun - 1], row + 1 - window),
                                                 min(documents.starts[begun], row + window)};
}

}  // namespace

Band band_of(const CausalAttention& op, int64_t tile_rows, const Queue& queue) {
  const int64_t rows = round_up(op.q.rows, tile_rows);
  auto* reaches = static_cast<Reach*>(queue.scratch.bytes(rows * sizeof(Reach)));
  const int64_t window = op.window > 0 ? std::min(op.window, rows) : rows;
  launch(queue, find_reaches, blocks_for(rows), op.documents, static_cast<int>(rows), static_cast<int>(window),
         reaches);
  return {op, reaches, op.heads.softmax_scale()};
}

}  // namespace octavo::cuda
