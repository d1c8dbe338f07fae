// A warp takes sixteen rows of one head, and walks along the band from the diagonal. Of a head of more than 128 it
// takes one half of the result's columns, and scores with all of them.

#include <cfloat>

#include "backend/cuda/attention/band.cuh"
#include "backend/cuda/attention/band_attention.h"
#include "backend/cuda/fragments.cuh"
#include "backend/cuda/grid.cuh"

namespace octavo::cuda {
namespace {

__device__ int warp_top() { return (block_y() * kWarps + threadIdx.x / kWarp) * kFragmentRows; }

/// The columns of one head that a block takes, and with `kHalved` the rest.
template <int kChunks, bool kHalved>
struct Columns {
  __device__ static int block_head() { return kHalved ? blockIdx.x / 2 : blockIdx.x; }

  __device__ Columns(const Band& band, int head) {
    const int size = static_cast<int>(band.op.heads.size);
    const auto part = [&](int first) {
      return HeadView{int64_t{head} * size + first, min(size - first, kChunks * kChunk), band.live_rows()};
    };
    const int first = kHalved ? blockIdx.x % 2 * kChunks * kChunk : 0;
    own = part(first);
    other = part(kChunks * kChunk - first);
  }

  HeadView own;
  HeadView other;
};

/// Sixteen rows of a whole head.
template <int kChunks, bool kHalved>
struct Rows {
  __device__ Rows(const Tensor& tensor, const Columns<kChunks, kHalved>& head, int top)
      : own(tensor, head.own, top), other(tensor, head.other, top) {}

  __device__ Square times_transposed(const Rows& rows) const {
    const Square product = own.times_transposed(rows.own);
    return kHalved ? other.times_transposed(rows.other, product) : product;
  }

  __device__ float dot(const Rows& rows, int half) const {
    return own.dot(rows.own, half) + (kHalved ? other.dot(rows.other, half) : 0.0F);
  }

  Fragment<kChunks> own;
  Fragment<kChunks> other;  ///< never loaded unless it is used
};

/// Which keys a warp's queries see.
struct Queries {
  int top;
  int first_keys[2];
  int first_of_all;

  __device__ explicit Queries(const Band& band)
      : top(warp_top()),
        first_keys{band.reaches[top + fragment_row(0)].first_key, band.reaches[top + fragment_row(1)].first_key},
        first_of_all(band.reaches[top].first_key) {}

  __device__ bool sees(int half, int key) const { return key >= first_keys[half] && key <= top + fragment_row(half); }
};

template <int kChunks, bool kHalved>
__global__ void __launch_bounds__(kThreads, 4 / kChunks) attend(const __grid_constant__ Band band) {
  const CausalAttention& op = band.op;
  const int own_head = Columns<kChunks, kHalved>::block_head();
  if (warp_top() >= op.q.rows) return;
  const Queries rows(band);
  const Columns<kChunks, kHalved> head(band, own_head);
  const Columns<kChunks, kHalved> key_head(band, own_head / band.group());
  const Rows q(op.q, head, rows.top);
  FragmentSum<kChunks> out;
  float highest[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};
  for (int left = rows.top; left + kFragmentRows > rows.first_of_all; left -= kFragmentRows) {
    const Rows k(op.k, key_head, left);
    const Fragment<kChunks> v(op.v, key_head.own, left);
    Square scores = q.times_transposed(k);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = highest[half];
      for (int i = 0; i < 4; ++i) {
        scores.at(half, i) = rows.sees(half, left + Square::col(i)) ? band.score(scores.at(half, i)) : -INFINITY;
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
    element<float>(op.log_sums, band.place(row, own_head)) = total == 0 ? 0.0F : highest[half] + __logf(total);
  }
  out.store(op.out, head.own, rows.top);
}

struct Gradients {
  Tensor out;
  Tensor q;
  Tensor k;
  Tensor v;
  float* pulls;  ///< each row's output times its gradient, laid out like the log sums
};

template <int kChunks, bool kHalved>
__global__ void __launch_bounds__(kThreads, 4 / kChunks)
    query_gradients(const __grid_constant__ Band band, const __grid_constant__ Gradients grads) {
  const CausalAttention& op = band.op;
  const int own_head = Columns<kChunks, kHalved>::block_head();
  if (warp_top() >= op.q.rows) return;
  const Queries rows(band);
  const Columns<kChunks, kHalved> head(band, own_head);
  const Columns<kChunks, kHalved> key_head(band, own_head / band.group());
  const Rows q(op.q, head, rows.top);
  const Rows out(op.out, head, rows.top);
  const Rows out_grad(grads.out, head, rows.top);
  float log_sums[2];
  float pulls[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = rows.top + fragment_row(half);
    log_sums[half] = element<float>(op.log_sums, band.place(row, own_head));
    pulls[half] = out.dot(out_grad, half);
    if (lane() % 4 == 0 && row < op.q.rows) grads.pulls[band.place(row, own_head)] = pulls[half];
  }
  FragmentSum<kChunks> q_grad;
  for (int left = rows.top; left + kFragmentRows > rows.first_of_all; left -= kFragmentRows) {
    const Rows k(op.k, key_head, left);
    Square slopes = out_grad.times_transposed({op.v, key_head, left});
    Square scores = q.times_transposed(k);
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const int half = n / 4;
      const int i = n % 4;
      const float score = band.score(scores.at(half, i));
      const float share = rows.sees(half, left + Square::col(i)) ? __expf(score - log_sums[half]) : 0.0F;
      slopes.at(half, i) = share * (slopes.at(half, i) - pulls[half]) * band.slope_at(score);
    }
    q_grad.add_product(slopes, k.own);
  }
  q_grad.store(grads.q, head.own, rows.top);
}

/// Wide heads have no registers for both gradients at once.
template <int kChunks, bool kHalved, bool kKeys, bool kValues>
__global__ void __launch_bounds__(kThreads, 1)
    key_gradients(const __grid_constant__ Band band, const __grid_constant__ Gradients grads) {
  const CausalAttention& op = band.op;
  const int own_head = Columns<kChunks, kHalved>::block_head();
  const int top = warp_top();
  if (top >= op.q.rows) return;
  const Columns<kChunks, kHalved> key_head(band, own_head);
  const Rows k(op.k, key_head, top);
  const Rows v(op.v, key_head, top);
  const int ends[2] = {band.reaches[top + fragment_row(0)].query_end, band.reaches[top + fragment_row(1)].query_end};
  const int end_of_all = min(band.reaches[top + kFragmentRows - 1].query_end, key_head.own.live_rows);
  FragmentSum<kChunks> k_grad;
  FragmentSum<kChunks> v_grad;
  for (int index = own_head * band.group(); index < (own_head + 1) * band.group(); ++index) {
    const Columns<kChunks, kHalved> head(band, index);
    for (int left = top; left < end_of_all; left += kFragmentRows) {
      const Rows q(op.q, head, left);
      const Rows out_grad(grads.out, head, left);
      Square shares = k.times_transposed(q);
      Square slopes = kKeys ? v.times_transposed(out_grad) : Square{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int query = left + Square::col(i);
        const float log_sum = __ldg(&element<float>(op.log_sums, band.place(query, index)));
        const float pull = __ldg(grads.pulls + band.place(query, index));
        for (int half = 0; half < 2; ++half) {
          const bool seen = query >= top + fragment_row(half) && query < ends[half];
          const float score = band.score(shares.at(half, i));
          shares.at(half, i) = seen ? __expf(score - log_sum) : 0.0F;
          slopes.at(half, i) = shares.at(half, i) * (slopes.at(half, i) - pull) * band.slope_at(score);
        }
      }
      if constexpr (kKeys) k_grad.add_product(slopes, q.own);
      if constexpr (kValues) v_grad.add_product(shares, out_grad.own);
    }
  }
  if constexpr (kKeys) k_grad.store(grads.k, key_head.own, top);
  if constexpr (kValues) v_grad.store(grads.v, key_head.own, top);
}

/// Calls `run` with the constants of the kernels for this head size.
template <class Run>
void with_size_of(const CausalAttention& op, Run run) {
  if (op.heads.size <= 2 * kChunk) return run.template operator()<2, false>();
  op.heads.size <= 4 * kChunk ? run.template operator()<4, false>() : run.template operator()<4, true>();
}

dim3 grid_for(const CausalAttention& op, int64_t heads, bool halved) {
  return folded_grid(static_cast<unsigned>(halved ? 2 * heads : heads), blocks_for(op.q.rows, kWarps * kFragmentRows));
}

}  // namespace

bool suits_band_attention(const CausalAttention& op, const Queue& queue) {
  return !queue.gpu.plain_attention && op.heads.size % kPack == 0 && Fast::suits({op.q, op.k, op.v, op.out});
}

void run_band_attention(const CausalAttention& op, const Queue& queue) {
  with_size_of(op, [&]<int kChunks, bool kHalved>() {
    launch(queue, attend<kChunks, kHalved>, grid_for(op, op.heads.queries, kHalved), band_of(op, kFragmentRows, queue));
  });
}

void run_band_attention(const CausalAttentionBackward& op, const Queue& queue) {
  const CausalAttention& forward = op.forward;
  const Band band = band_of(forward, kFragmentRows, queue);
  const Gradients grads{op.grad, op.q_grad, op.k_grad, op.v_grad,
                        queue.scratch.vector(DType::f32, forward.log_sums.cols).as<float>()};
  with_size_of(forward, [&]<int kChunks, bool kHalved>() {
    launch(queue, query_gradients<kChunks, kHalved>, grid_for(forward, forward.heads.queries, kHalved), band, grads);
    const dim3 by_keys = grid_for(forward, forward.heads.keys, kHalved);
    launch(queue, key_gradients<kChunks, kHalved, true, kChunks == 2>, by_keys, band, grads);
    if constexpr (kChunks > 2) launch(queue, key_gradients<kChunks, kHalved, false, true>, by_keys, band, grads);
  });
}

}  // namespace octavo::cuda
