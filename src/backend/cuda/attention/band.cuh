#pragma once

// Documents and windows as one band along the diagonal of all rows.

#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

/// The rows that one row meets. Both are empty past the last document, and neither ever falls from row to row.
struct alignas(8) Reach {
  int32_t first_key;
  int32_t query_end;
};

struct Band {
  CausalAttention op;
  const Reach* reaches;  ///< with room for whole tiles
  float scale;

  __device__ int group() const { return static_cast<int>(op.heads.queries) / static_cast<int>(op.heads.keys); }
  __device__ int live_rows() const {
    return op.documents.starts != nullptr ? op.documents.starts[op.documents.count] : static_cast<int>(op.q.rows);
  }
  __device__ float score(float product) const { return soft_capped(product * scale, op.cap); }
  /// By the product.
  __device__ float slope_at(float score) const { return scale * soft_cap_slope(score, op.cap); }
  /// Of a row's value among those of all heads.
  __device__ int64_t place(int row, int head) const {
    return min(int64_t{row}, op.q.rows - 1) * op.heads.queries + head;
  }
};

/// For kernels that take `tile_rows` at a time. It lasts as long as the scratch space.
Band band_of(const CausalAttention& op, int64_t tile_rows, const Queue& queue);

}  // namespace octavo::cuda
