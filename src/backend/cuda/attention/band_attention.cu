// A warp takes sixteen rows of one head, and walks along the band from the diagonal.

#include <cfloat>

#include "backend/cuda/attention/band_attention.h"
#include "backend/cuda/fragments.cuh"
#include "backend/cuda/grid.cuh"

namespace octavo::cuda {
namespace {

/// The rows that one row meets. Both are empty past the last document, and neither ever falls from row to row.
struct alignas(8) Reach {
  int32_t first_key;
  int32_t query_end;
};

__global__ void find_reaches(const Documents documents, int rows, int window, Reach* reaches) {
  const int row = static_cast<int>(global_thread());
  if (row >= rows) return;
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

struct Band {
  CausalAttention op;
  const Reach* reaches;  ///< with room for whole fragments
  float scale;

  __device__ static int top() { return (block_y() * kWarps + threadIdx.x / kWarp) * kFragmentRows; }
  __device__ int group() const { return static_cast<int>(op.heads.queries) / static_cast<int>(op.heads.keys); }
  __device__ HeadView head(int index) const {
    return {index * op.heads.size, static_cast<int>(op.heads.size), op.documents.starts[op.documents.count]};
  }
  /// Of a row's value among those of all heads.
  __device__ int64_t place(int row, int head) const {
    return min(int64_t{row}, op.q.rows - 1) * op.heads.queries + head;
  }
};

/// Which keys a warp's queries see.
struct Queries {
  int top;
  int first_keys[2];
  int first_of_all;

  __device__ explicit Queries(const Band& band)
      : top(Band::top()),
        first_keys{band.reaches[top + fragment_row(0)].first_key, band.reaches[top + fragment_row(1)].first_key},
        first_of_all(band.reaches[top].first_key) {}

  __device__ bool sees(int half, int key) const { return key >= first_keys[half] && key <= top + fragment_row(half); }
};

template <int kChunks>
__global__ void __launch_bounds__(kThreads, 4 / kChunks) attend(const __grid_constant__ Band band) {
  const CausalAttention& op = band.op;
  if (Band::top() >= op.q.rows) return;
  const Queries rows(band);
  const HeadView head = band.head(blockIdx.x);
  const HeadView key_head = band.head(blockIdx.x / band.group());
  const Fragment<kChunks> q(op.q, head, rows.top);
  FragmentSum<kChunks> out;
  float highest[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};
  for (int left = rows.top; left + kFragmentRows > rows.first_of_all; left -= kFragmentRows) {
    const Fragment<kChunks> k(op.k, key_head, left);
    const Fragment<kChunks> v(op.v, key_head, left);
    Square scores = q.times_transposed(k);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = highest[half];
      for (int i = 0; i < 4; ++i) {
        scores.at(half, i) = rows.sees(half, left + Square::col(i)) ? scores.at(half, i) * band.scale : -INFINITY;
        highest[half] = fmaxf(highest[half], scores.at(half, i));
      }
      highest[half] = row_max(highest[half]);
      const float fading = __expf(before - highest[half]);
      out.scale(half, fading);
      totals[half] *= fading;
      for (int i = 0; i < 4; ++i) totals[half] += scores.at(half, i) = __expf(scores.at(half, i) - highest[half]);
    }
    out.add_product(scores, v);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = rows.top + fragment_row(half);
    const float total = row_sum(totals[half]);
    out.scale(half, total == 0 ? 0.0F : 1 / total);
    if (lane() % 4 != 0 || row >= op.q.rows) continue;
    element<float>(op.log_sums, band.place(row, blockIdx.x)) = total == 0 ? 0.0F : highest[half] + __logf(total);
  }
  out.store(op.out, head, rows.top);
}

struct Gradients {
  Tensor out;
  Tensor q;
  Tensor k;
  Tensor v;
  float* pulls;  ///< each row's output times its gradient, laid out like the log sums
};

template <int kChunks>
__global__ void __launch_bounds__(kThreads, 4 / kChunks)
    query_gradients(const __grid_constant__ Band band, const __grid_constant__ Gradients grads) {
  const CausalAttention& op = band.op;
  if (Band::top() >= op.q.rows) return;
  const Queries rows(band);
  const HeadView head = band.head(blockIdx.x);
  const HeadView key_head = band.head(blockIdx.x / band.group());
  const Fragment<kChunks> q(op.q, head, rows.top);
  const Fragment<kChunks> out(op.out, head, rows.top);
  const Fragment<kChunks> out_grad(grads.out, head, rows.top);
  float log_sums[2];
  float pulls[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = rows.top + fragment_row(half);
    log_sums[half] = element<float>(op.log_sums, band.place(row, blockIdx.x));
    pulls[half] = out.dot(out_grad, half);
    if (lane() % 4 == 0 && row < op.q.rows) grads.pulls[band.place(row, blockIdx.x)] = pulls[half];
  }
  FragmentSum<kChunks> q_grad;
  for (int left = rows.top; left + kFragmentRows > rows.first_of_all; left -= kFragmentRows) {
    const Fragment<kChunks> k(op.k, key_head, left);
    Square slopes = out_grad.times_transposed({op.v, key_head, left});
    Square scores = q.times_transposed(k);
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const int half = n / 4;
      const int i = n % 4;
      const float share =
          rows.sees(half, left + Square::col(i)) ? __expf(scores.at(half, i) * band.scale - log_sums[half]) : 0.0F;
      slopes.at(half, i) = share * (slopes.at(half, i) - pulls[half]) * band.scale;
    }
    q_grad.add_product(slopes, k);
  }
  q_grad.store(grads.q, head, rows.top);
}

/// Wide heads have no registers for both gradients at once.
template <int kChunks, bool kKeys, bool kValues>
__global__ void __launch_bounds__(kThreads, 1)
    key_gradients(const __grid_constant__ Band band, const __grid_constant__ Gradients grads) {
  const CausalAttention& op = band.op;
  const int top = Band::top();
  if (top >= op.q.rows) return;
  const HeadView key_head = band.head(blockIdx.x);
  const Fragment<kChunks> k(op.k, key_head, top);
  const Fragment<kChunks> v(op.v, key_head, top);
  const int ends[2] = {band.reaches[top + fragment_row(0)].query_end, band.reaches[top + fragment_row(1)].query_end};
  const int end_of_all = min(band.reaches[top + kFragmentRows - 1].query_end, key_head.live_rows);
  FragmentSum<kChunks> k_grad;
  FragmentSum<kChunks> v_grad;
  for (int index = blockIdx.x * band.group(); index < (blockIdx.x + 1) * band.group(); ++index) {
    const HeadView head = band.head(index);
    for (int left = top; left < end_of_all; left += kFragmentRows) {
      const Fragment<kChunks> q(op.q, head, left);
      const Fragment<kChunks> out_grad(grads.out, head, left);
      Square shares = k.times_transposed(q);
      Square slopes = kKeys ? v.times_transposed(out_grad) : Square{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int query = left + Square::col(i);
        const float log_sum = __ldg(&element<float>(op.log_sums, band.place(query, index)));
        const float pull = __ldg(grads.pulls + band.place(query, index));
        for (int half = 0; half < 2; ++half) {
          const bool seen = query >= top + fragment_row(half) && query < ends[half];
          shares.at(half, i) = seen ? __expf(shares.at(half, i) * band.scale - log_sum) : 0.0F;
          slopes.at(half, i) = shares.at(half, i) * (slopes.at(half, i) - pull) * band.scale;
        }
      }
      if constexpr (kKeys) k_grad.add_product(slopes, q);
      if constexpr (kValues) v_grad.add_product(shares, out_grad);
    }
  }
  if constexpr (kKeys) k_grad.store(grads.k, key_head, top);
  if constexpr (kValues) v_grad.store(grads.v, key_head, top);
}

Band prepare(const CausalAttention& op, const Queue& queue) {
  const int64_t rows = round_up(op.q.rows, kFragmentRows);
  auto* reaches = static_cast<Reach*>(queue.scratch.bytes(rows * sizeof(Reach)));
  const int64_t window = op.window > 0 ? std::min(op.window, rows) : rows;
  launch(queue, find_reaches, blocks_for(rows), op.documents, static_cast<int>(rows), static_cast<int>(window),
         reaches);
  return {op, reaches, op.heads.softmax_scale()};
}

dim3 grid_for(const CausalAttention& op, int64_t heads) {
  return folded_grid(static_cast<unsigned>(heads), blocks_for(op.q.rows, kWarps * kFragmentRows));
}

}  // namespace

bool suits_band_attention(const CausalAttention& op) {
  return op.documents.starts != nullptr && op.heads.size % kPack == 0 && op.heads.size <= 4 * kChunk &&
         Fast::suits({op.q, op.k, op.v, op.out});
}

void run_band_attention(const CausalAttention& op, const Queue& queue) {
  launch(queue, op.heads.size <= 2 * kChunk ? attend<2> : attend<4>, grid_for(op, op.heads.queries),
         prepare(op, queue));
}

void run_band_attention(const CausalAttentionBackward& op, const Queue& queue) {
  const CausalAttention& forward = op.forward;
  const Band band = prepare(forward, queue);
  const Gradients grads{op.grad, op.q_grad, op.k_grad, op.v_grad,
                        queue.scratch.vector(DType::f32, forward.log_sums.cols).as<float>()};
  const bool narrow = forward.heads.size <= 2 * kChunk;
  launch(queue, narrow ? query_gradients<2> : query_gradients<4>, grid_for(forward, forward.heads.queries), band,
         grads);
  const dim3 by_keys = grid_for(forward, forward.heads.keys);
  launch(queue, narrow ? key_gradients<2, true, true> : key_gradients<4, true, false>, by_keys, band, grads);
  if (!narrow) launch(queue, key_gradients<4, false, true>, by_keys, band, grads);
}

}  // namespace octavo::cuda
