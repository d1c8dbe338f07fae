// Attention's backward kernel in BF16, and the passes that come before and after it.

#include "backend/cuda/hopper/attention/attention.h"
#include "backend/cuda/hopper/attention/bf16_block.cuh"

namespace octavo::cuda {
namespace {

using namespace attention;

/// A block takes one head of one tile of queries. It finds their statistics, and zeroes their sums: the wide ones, or
/// else the gradient.
template <int kSize>
__global__ void start_query_sums(const __grid_constant__ CausalAttentionBackward op, const __grid_constant__ Task task,
                                 QueryStatistics* all_statistics, const WideSums<kSize> wide) {
  constexpr int kLanes = kSize / kPack;
  constexpr int kPasses = kQueries * kLanes / kThreads;
  const int tile = blockIdx.x / task.heads;
  const int head = blockIdx.x % task.heads;
  const TiledDocument document = task.tiles.document_of(tile);
  if (document.begin == document.end) return;
  const int top = document.top_of(tile);
  const int col = head * kSize + threadIdx.x % kLanes * kPack;
  const auto query_at = [](int pass) { return (pass * kThreads + static_cast<int>(threadIdx.x)) / kLanes; };
  Fast::Raw outs[kPasses];
  Fast::Raw grads[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int row = max(top + query_at(pass), document.begin);
    outs[pass] = Fast::load(op.forward.out, row, col);
    grads[pass] = Fast::load(op.grad, row, col);
  }
  QueryStatistics& statistics = all_statistics[blockIdx.x];
  if (const int query = threadIdx.x; query < kQueries) {
    const int64_t place = task.tiles.log_sum_place(document, max(top + query, document.begin), head, task.heads);
    statistics.log_sums[place_for_lanes(query)] = element<float>(op.forward.log_sums, place) * kLog2E;
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (wide.tiles != nullptr) {
      auto* sums = reinterpret_cast<float4*>(wide.tiles + blockIdx.x) + 2 * pass * kThreads + threadIdx.x;
      sums[0] = sums[kThreads] = {};
    } else if (const int row = top + query_at(pass); document.has(row)) {
      *reinterpret_cast<Fast::Raw*>(address<uint16_t>(op.q_grad, row, col)) = {};
    }
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const Pack out = Fast::unpack(outs[pass]);
    const Pack grad = Fast::unpack(grads[pass]);
    float pull = 0;
    for (int i = 0; i < kPack; ++i) pull += out[i] * grad[i];
    for (int distance = kLanes / 2; distance > 0; distance /= 2) pull += __shfl_xor_sync(kAllLanes, pull, distance);
    if (threadIdx.x % kLanes == 0) statistics.pulls[place_for_lanes(query_at(pass))] = pull;
  }
}

/// A thread takes what four lanes held of eight columns: a pack in each of two rows.
template <int kSize>
__global__ void finish_query_sums(const Tensor q_grad, const __grid_constant__ Task task, const WideSums<kSize> wide) {
  const int tile = blockIdx.x / task.heads;
  const TiledDocument document = task.tiles.document_of(tile);
  if (document.begin == document.end) return;
  const int pack = threadIdx.x % 8;
  const int lanes = threadIdx.x / 8;
  const int row = document.top_of(tile) + lanes / 8 * kWarpRows + lanes % 8;
#pragma unroll
  for (int panel = 0; panel < kSize / kPanelCols; ++panel) {
    Pack rows[2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 held = wide.tiles[blockIdx.x][panel][lanes / 8].values[pack][lanes % 8 * 4 + i];
      rows[0][2 * i] = held.x;
      rows[0][2 * i + 1] = held.y;
      rows[1][2 * i] = held.z;
      rows[1][2 * i + 1] = held.w;
    }
    const int col = blockIdx.x % task.heads * kSize + panel * kPanelCols + pack * kPack;
    if (document.has(row)) Fast::store(q_grad, row, col, rows[0]);
    if (document.has(row + 8)) Fast::store(q_grad, row + 8, col, rows[1]);
  }
}

/// In place of `start_query_sums`, where a GEMM has done the rest of its work. A thread takes one query of one head.
__global__ void gather_statistics(const Tensor log_sums, const Tensor pulls, const __grid_constant__ Task task,
                                  int tiles, QueryStatistics* statistics) {
  const auto index = static_cast<int>(global_thread() / kQueries);
  if (index >= tiles) return;
  const int head = index % task.heads;
  const int query = threadIdx.x % kQueries;
  const TiledDocument document = task.tiles.document_of(index / task.heads);
  if (document.begin == document.end) return;
  const int row = max(document.top_of(index / task.heads) + query, document.begin);
  statistics[index].log_sums[place_for_lanes(query)] =
      element<float>(log_sums, task.tiles.log_sum_place(document, row, head, task.heads)) * kLog2E;
  statistics[index].pulls[place_for_lanes(query)] = *address<float>(pulls, head, row);
}

template <int kSize>
void run(const CausalAttentionBackward& op, const Queue& queue, const Tensor& pulls) {
  const CausalAttention& forward = op.forward;
  const Task task = task_of(op, DocumentTiles::plan(forward, Padding::before, queue));
  const auto tiles = static_cast<unsigned>(task.tiles.query_tiles() * task.heads);
  auto* statistics = static_cast<QueryStatistics*>(queue.scratch.bytes(tiles * sizeof(QueryStatistics)));
  WideSums<kSize> wide{};
  if (!sums_in_place(op))
    wide.tiles = static_cast<decltype(wide.tiles)>(queue.scratch.bytes(tiles * sizeof(*wide.tiles)));
  if (queue.scratch.dry()) return;
  const auto sum_into = [&]<template <int> class Sums>(const Sums<kSize>& sums) {
    launch_gradients<Bf16Block<kSize, Sums>>(
        {tile_map(forward.q, kQueries), tile_map(forward.k, kKeys), tile_map(forward.v, kKeys),
         tile_map(op.grad, kQueries), sums, task, statistics, forward.heads.softmax_scale()},
        queue);
  };
  if (pulls) {
    launch(queue, gather_statistics, blocks_for(int64_t{tiles} * kQueries), forward.log_sums, pulls, task,
           static_cast<int>(tiles), statistics);
  } else {
    launch(queue, start_query_sums<kSize>, tiles, op, task, statistics, wide);
  }
  if (sums_in_place(op)) return sum_into(SumsInPlace<kSize>::of(op.q_grad));
  sum_into(wide);
  launch(queue, finish_query_sums<kSize>, tiles, op.q_grad, task, wide);
}

}  // namespace

bool suits_hopper_tiles(const CausalAttention& op, const Queue& queue) {
  const Documents& documents = op.documents;
  const bool fits_indices = (op.q.rows + documents.count * kKeys) * op.heads.queries <= INT32_MAX;
  return queue.gpu.hopper && !queue.gpu.deterministic && !queue.gpu.plain_attention && fits_indices && op.cap == 0 &&
         (op.window == 0 || op.window >= documents.longest) && (op.heads.size == 64 || op.heads.size == 128) &&
         Fast::suits({op.q, op.k, op.v, op.out});
}

bool suits_hopper_attention(const CausalAttentionBackward& op, const Queue& queue) {
  const CausalAttention& forward = op.forward;
  const Documents& documents = forward.documents;
  // The wide sums have room for every document's padding.
  const bool pads_little = documents.starts == nullptr ? documents.longest >= kKeys
                                                       : sums_in_place(op) || documents.count * kKeys <= forward.q.rows;
  return suits_hopper_tiles(forward, queue) && pads_little && Fast::suits({op.grad, op.q_grad, op.k_grad, op.v_grad});
}

void run_hopper_attention(const CausalAttentionBackward& op, const Queue& queue, const Tensor& pulls) {
  op.forward.heads.size == 64 ? run<64>(op, queue, pulls) : run<128>(op, queue, pulls);
}

}  // namespace octavo::cuda
