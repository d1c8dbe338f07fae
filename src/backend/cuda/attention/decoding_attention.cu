// Attention of single rows, which is bound by reading the cache.
//
// Where rows are few, the warps of a block, and on Hopper of a cluster, share one row's pages and then merge their
// sums.

#include <cooperative_groups.h>

#include "backend/cuda/attention/page_walk.cuh"
#include "backend/cuda/attention/paged_attention.h"

namespace octavo::cuda {
namespace {

constexpr int kMostParts = 8;  ///< warps in a block, and blocks in a cluster

/// Eight columns of a Part.
struct Merged {
  Pack sums = {};
  float highest = -FLT_MAX;
  float total = 0;

  template <class PartAt>
  __device__ Merged(int count, int col, PartAt part_at) {
#pragma unroll
    for (int n = 0; n < kMostParts; ++n) highest = fmaxf(highest, part_at(min(n, count - 1)).highest);
#pragma unroll
    for (int n = 0; n < kMostParts; ++n) {
      if (n >= count) break;
      const auto& part = part_at(n);
      const float factor = fast_exp2(part.highest - highest);
      const float4 low = *reinterpret_cast<const float4*>(&part.sums[col]);
      const float4 high = *reinterpret_cast<const float4*>(&part.sums[col + 4]);
      const Pack values{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
      total += factor * part.total;
      for (int i = 0; i < kPack; ++i) sums[i] += factor * values[i];
    }
  }

  template <int kSize>
  __device__ void store(Part<kSize>& part, int col) const {
    for (int i = 0; i < kPack; ++i) part.sums[col + i] = sums[i];
    if (col == 0) part.highest = highest, part.total = total;
  }
};

struct Problem {
  PagedAttention op;
  int first_row;
  int rows;  ///< that have blocks, which also zero the padding after them
  int end_row;
  int group;    ///< query heads for each key head
  int bunches;  ///< of up to kQueriesInWarp, in a group
  int blocks;   ///< that share a row's bunch
  float scale;
  float unscaled_cap;
};

/// Beside the kernel for prompts, the inputs are complete already, and only have to be seen.
__device__ void wait_for_inputs(const PagedAttention& op) {
  let_next_kernel_start();
  op.beside_tiles ? __threadfence() : wait_for_earlier_kernel();
}

/// What a block works on.
struct Item {
  __device__ explicit Item(const Problem& problem) {
    const int index = static_cast<int>(blockIdx.x) / problem.blocks;
    const int in_row = static_cast<int>(problem.op.heads.keys) * problem.bunches;
    const int first = index % problem.bunches * kQueriesInWarp;
    row = problem.first_row + index / in_row;
    key_head = index % in_row / problem.bunches;
    first_head = key_head * problem.group + first;
    queries = min(kQueriesInWarp, problem.group - first);
    table = element<int32_t>(problem.op.rows.tables, row);
    position = element<int32_t>(problem.op.rows.positions, row);
  }

  int row;
  int key_head;
  int first_head;
  int queries;
  int table;
  int position;
};

template <class Pages, int kSize>
__device__ void attend_to_pages(const Problem& problem, const Item& item, WarpSums<Pages, kSize>& mixed) {
  const PagedAttention& op = problem.op;
  const int warps = static_cast<int>(blockDim.x) / kWarp;
  const HeadPages pages{op.rows.page_lists + item.table,
                        address<uint8_t>(op.cache.pages, 0, item.key_head * 2 * kPageSize * kSize * Pages::kBytes),
                        op.cache.pages.stride * Pages::kBytes, first_key_of(op, item.position), item.position};
  PageWalk<Pages, kSize> walk(
      pages, PageSteps::of(pages, blockIdx.x % problem.blocks * warps + threadIdx.x / kWarp, problem.blocks * warps));
  wait_for_inputs(op);
  walk.load_first();
  uint4 q[kSize / kChunk];
#pragma unroll
  for (int pack = 0; pack < kSize / kChunk; ++pack) {
    const int col = Keys<Pages, kSize>::col(pack);
    const Fast::Raw raw =
        Fast::load(op.q, item.row, (item.first_head + min(lane() / 4, item.queries - 1)) * kSize + col);
    q[pack] = scaled_query<Pages>(op, raw, item.key_head * kSize + col);
  }
  walk.attend(q, problem.scale, problem.unscaled_cap, mixed);
}

/// Calls `visit(query, col)` for this thread's packs, which it shares with so many blocks.
template <int kSize, class Visit>
__device__ void for_each_pack(const Item& item, int blocks, Visit visit) {
  for (int index = threadIdx.x * blocks + blockIdx.x % blocks; index < item.queries * kSize / kPack;
       index += blockDim.x * blocks) {
    visit(index / (kSize / kPack), index % (kSize / kPack) * kPack);
  }
}

constexpr int registers_for(int64_t head_size, int bytes) {
  return head_size > 128 ? 255 : head_size * bytes > 128 ? 168 : 128;
}

template <class Pages, int kSize>
__global__ void __maxnreg__(registers_for(kSize, Pages::kBytes))
    attend_singly(const __grid_constant__ Problem problem) {
  extern __shared__ uint4 shared_memory[];
  const PagedAttention& op = problem.op;
  const Item item(problem);
  const auto out_at = [&](int row, int query, int col) {
    return reinterpret_cast<Fast::Raw*>(address<uint16_t>(op.out, row, (item.first_head + query) * kSize + col));
  };
  const auto zero_from = [&](int row) {
    for (; row < problem.end_row; row += problem.rows)
      for_each_pack<kSize>(item, problem.blocks, [&](int query, int col) { *out_at(row, query, col) = {}; });
  };
  if (item.table < 0) {
    follow_earlier_kernel();
    return zero_from(item.row);
  }

  WarpSums<Pages, kSize> mixed;
  attend_to_pages(problem, item, mixed);
  if (blockIdx.x == gridDim.x - 1) wait_for_earlier_kernel();  // so that this kernel's end means that of both
  zero_from(item.row + problem.rows);
  const int warps = static_cast<int>(blockDim.x) / kWarp;
  auto* parts = reinterpret_cast<Part<kSize>*>(shared_memory);  // each warp's, and then the block's
  mixed.store(parts + threadIdx.x / kWarp * item.queries, item.queries);
  __syncthreads();

  const auto finish = [&](int query, int col, const Merged& all) {
    *out_at(item.row, query, col) = real_values<Pages>(op, all.sums, 1.0F / all.total, item.key_head * kSize + col);
  };
  Part<kSize>* own = parts + warps * item.queries;
  for_each_pack<kSize>(item, 1, [&](int query, int col) {
    const Merged block(
        warps, col, [&](int warp) -> auto& { return parts[warp * item.queries + query]; });
    if (problem.blocks == 1) return finish(query, col, block);
    block.store(own[query], col);
  });
#if __CUDA_ARCH__ >= 900
  if (problem.blocks == 1) return;
  const cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
  cluster.sync();
  for_each_pack<kSize>(item, problem.blocks, [&](int query, int col) {
    finish(query, col,
           Merged(
               problem.blocks, col, [&](int block) -> auto& { return *cluster.map_shared_rank(own + query, block); }));
  });
  cluster.sync();  // the others may still be reading
#endif
}

/// Enough to fill the GPU, and for long rows to spread evenly over it.
int warps_for_each(int64_t items, int64_t pages, int64_t head_size, const GpuTraits& gpu) {
  const int64_t resident = (head_size > 128 ? 8 : 16) * gpu.multiprocessors;
  const int most = gpu.hopper ? kMostParts * kMostParts : kMostParts;
  int warps = 1;
  const auto gains = [&] {
    return (2 * items * warps <= resident && warps < pages) || (items * warps < 8 * resident && pages > 16 * warps);
  };
  while (warps < most && gains()) warps *= 2;
  return warps;
}

}  // namespace

void run_decoding_attention(const PagedAttention& op, int64_t first_row, int64_t rows, const Queue& queue) {
  const int group = static_cast<int>(op.heads.queries / op.heads.keys);
  const int bunches = static_cast<int>(ceil_div(group, kQueriesInWarp));
  const int64_t in_row = op.heads.keys * bunches;
  const int64_t keys = op.window > 0 ? std::min(op.window, op.rows.about_longest) : op.rows.about_longest;
  const int all_warps = op.rows.tile_count > 0
                            ? 1
                            : warps_for_each(op.rows.about_singles * in_row, pages_for(keys), op.heads.size, queue.gpu);
  const int warps = queue.gpu.hopper && all_warps > 8 ? std::max(4, all_warps / kMostParts) : all_warps;
  const int64_t live = op.rows.tile_count > 0 ? rows : op.rows.about_singles;
  const Problem problem{op,
                        static_cast<int>(first_row),
                        static_cast<int>(live),
                        static_cast<int>(first_row + rows),
                        group,
                        bunches,
                        all_warps / warps,
                        op.heads.softmax_scale() * kLog2E,
                        op.cap / op.heads.softmax_scale()};
  with_format_of(op, [&]<class Pages, class Size>(Pages, Size) {
    launch_as(queue,
              {.blocks = static_cast<unsigned>(live * in_row * problem.blocks),
               .threads = static_cast<unsigned>(warps * kWarp),
               .shared_bytes = (warps + 1) * std::min(group, kQueriesInWarp) * sizeof(Part<Size::value>),
               .cluster = static_cast<unsigned>(problem.blocks),
               .follows = true},
              attend_singly<Pages, Size::value>, problem);
  });
}

}  // namespace octavo::cuda
