// Chooses among the kernels for a paged cache, and holds the one for any shape and type.

#include "backend/cuda/attention/page_formats.cuh"
#include "backend/cuda/attention/paged_attention.h"
#include "backend/cuda/attention/plain_attention.h"
#include "backend/cuda/head_vector.cuh"

namespace octavo::cuda {
namespace {

__device__ HeadVector load_cached(const PagedAttention& op, int64_t slot, int64_t head, bool values) {
  const int64_t size = op.heads.size;
  const Tensor& pages = op.cache.pages;
  const int64_t first = PagedCache::key_offset(slot, head, size) + (values ? kPageSize * size : 0);
  if (pages.dtype != DType::e4m3) return HeadVector::load(pages, slot / kPageSize, first / size, size);
  const int64_t calibration_col = (values ? op.heads.key_cols() : 0) + head * size;
  HeadVector vector;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int col = i * kWarp + lane();
    if (col >= size) continue;
    const float code =
        __half2float(__nv_cvt_fp8_to_halfraw(*address<uint8_t>(pages, slot / kPageSize, first + col), __NV_E4M3));
    vector.values[i] = fmaf(code, load_one(op.cache.calibration, 1, calibration_col + col),
                            load_one(op.cache.calibration, 0, calibration_col + col));
  }
  return vector;
}

/// A warp for each head of each row.
__global__ void attend_plainly(const __grid_constant__ PagedAttention op, int64_t first_row, int64_t rows,
                               float scale) {
  const Heads& heads = op.heads;
  const int64_t row = first_row + global_warp() / heads.queries;
  const int64_t head = global_warp() % heads.queries;
  if (row >= first_row + rows) return;
  const int64_t key_head = head / (heads.queries / heads.keys);
  const int32_t table = element<int32_t>(op.rows.tables, row);
  const int32_t position = element<int32_t>(op.rows.positions, row);
  const HeadVector q = HeadVector::load(op.q, row, head, heads.size);
  RunningSoftmax mixed;
  for (int key = first_key_of(op, position); table >= 0 && key <= position; ++key) {
    const int64_t slot = op.rows.page_lists[table + key / kPageSize] * kPageSize + key % kPageSize;
    const HeadVector v = load_cached(op, slot, key_head, true);
    mixed.add(soft_capped(scale * q.dot(load_cached(op, slot, key_head, false)), op.cap), v);
  }
  mixed.result().store(op.out, row, head, heads.size);
}

}  // namespace

void execute(const PagedAttention& op, const Queue& queue) {
  const bool tiled = op.rows.tile_count > 0;
  const int64_t first_row = tiled ? op.rows.singles : 0;
  const int64_t rows = tiled ? op.q.rows - first_row : op.rows.singles;
  if (!suits_tensor_cores(op) || queue.gpu.plain_attention) {
    note_plain_attention(op.q, "the head size is " + std::to_string(op.heads.size) + ", and not 64, 96, 128 or 256",
                         queue);
    return launch(queue, attend_plainly, blocks_for(rows * op.heads.queries, kWarps), op, first_row, rows,
                  op.heads.softmax_scale());
  }
  const bool has_prompt_kernel = queue.gpu.hopper && op.heads.queries <= 128 * op.heads.keys;
  if (tiled && has_prompt_kernel) return run_prompt_attention(op, queue);
  PagedAttention by_rows = op;
  by_rows.beside_tiles = op.beside_tiles && has_prompt_kernel;
  run_decoding_attention(by_rows, first_row, rows, queue);
}

}  // namespace octavo::cuda
