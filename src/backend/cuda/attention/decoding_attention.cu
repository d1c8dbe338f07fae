// Attention of single rows, which is bound by reading the cache.
//
// A warp takes a page at a time, straight into registers, for up to eight query heads of one key head. It multiplies
// with the keys as rows, so that the few queries fill the narrow side of the product. Where rows are few, the warps of
// a block, and on Hopper of a cluster, share one row's pages and then merge their sums.

#include <cooperative_groups.h>

#include <numeric>

#include "backend/cuda/attention/page_formats.cuh"
#include "backend/cuda/attention/paged_attention.h"
#include "backend/cuda/fragments.cuh"

namespace octavo::cuda {
namespace {

constexpr int kQueriesInWarp = 8;
constexpr int kMostParts = 8;  ///< warps in a block, and blocks in a cluster

/// Weights may pass 1 by this power of two before the sums are scaled anew.
constexpr float kSlack = 6;

template <int kWords>
__device__ void load_words(uint32_t* words, const uint8_t* from, bool wanted) {
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = 0;
  if constexpr (kWords == 4) {
    asm volatile(
        "{ .reg .pred in; setp.ne.b32 in, %5, 0; @in ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
        : "l"(from), "r"(int{wanted}));
  } else if constexpr (kWords == 1) {
    asm volatile("{ .reg .pred in; setp.ne.b32 in, %2, 0; @in ld.global.L1::no_allocate.u32 %0, [%1]; }"
                 : "+r"(words[0])
                 : "l"(from), "r"(int{wanted}));
  } else {
    asm volatile("{ .reg .pred in; setp.ne.b32 in, %3, 0; @in ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2]; }"
                 : "+r"(words[0]), "+r"(words[1])
                 : "l"(from), "r"(int{wanted}));
  }
}

/// The places of a page that the row sees. The others may hold anything, and are never read.
struct Seen {
  int begin;
  int end;

  __device__ bool has(int place) const { return place >= begin && place < end; }
};

/// A lane has a quarter of the columns of two keys.
template <class Pages, int kSize>
struct Keys {
  static constexpr int kRowBytes = kSize * Pages::kBytes;
  static constexpr int kLoadBytes = std::gcd(16, kRowBytes / 4);
  uint32_t words[2][kRowBytes / 16];

  /// Of the lane's `pack`th eight columns.
  __device__ static int col(int pack) {
    constexpr int kInLoad = kLoadBytes / Pages::kBytes;
    return pack * kPack / kInLoad * 4 * kInLoad + lane() % 4 * kInLoad + pack * kPack % kInLoad;
  }

  __device__ void load(const uint8_t* page, Seen seen) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int byte = 0; byte < kRowBytes; byte += 4 * kLoadBytes) {
        load_words<kLoadBytes / 4>(&words[half][byte / 16],
                                   page + fragment_row(half) * kRowBytes + lane() % 4 * kLoadBytes + byte,
                                   seen.has(fragment_row(half)));
      }
    }
  }

  /// [key, query]
  __device__ void score(const uint4 (&q)[kSize / kChunk], float (&scores)[4]) const {
    float sums[2][4] = {};
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      const uint4 a{Pages::widen(words[0], 2 * step), Pages::widen(words[1], 2 * step),
                    Pages::widen(words[0], 2 * step + 1), Pages::widen(words[1], 2 * step + 1)};
      const uint4& b = q[step / 2];
      multiply_add<Pages::kFp8>(sums[step % 2], a, step % 2 == 0 ? b.x : b.z, step % 2 == 0 ? b.y : b.w);
    }
    for (int i = 0; i < 4; ++i) scores[i] = sums[0][i] + sums[1][i];
  }
};

/// A lane has an eighth of the columns of four values.
template <class Pages, int kSize>
struct Values {
  static constexpr int kRowBytes = kSize * Pages::kBytes;
  static constexpr int kLoadBytes = std::gcd(16, kRowBytes / 8);
  uint32_t words[4][kRowBytes / 32];

  /// Of the lane's `index`th column.
  __device__ static int col(int index) {
    constexpr int kInLoad = kLoadBytes / Pages::kBytes;
    return index / kInLoad * 8 * kInLoad + lane() / 4 * kInLoad + index % kInLoad;
  }

  __device__ void load(const uint8_t* page, Seen seen) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int place = Square::col(n);
#pragma unroll
      for (int byte = 0; byte < kRowBytes; byte += 8 * kLoadBytes) {
        load_words<kLoadBytes / 4>(&words[n][byte / 32],
                                   page + (kPageSize + place) * kRowBytes + lane() / 4 * kLoadBytes + byte,
                                   seen.has(place));
      }
    }
  }

  /// sums[column, query] += thisᵀ · weights
  __device__ void mix(uint32_t low_weights, uint32_t high_weights, float (&sums)[kSize / 16][4]) const {
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      const uint2 low = interleave(words[0], words[1], step);
      const uint2 high = interleave(words[2], words[3], step);
      multiply_add<Pages::kFp8>(sums[step], {low.x, low.y, high.x, high.y}, low_weights, high_weights);
    }
  }

  /// Two columns, each as a pair from the two values.
  __device__ static uint2 interleave(const uint32_t* a, const uint32_t* b, int step) {
    if constexpr (!Pages::kFp8) return {__byte_perm(a[step], b[step], 0x5410), __byte_perm(a[step], b[step], 0x7632)};
    const uint32_t codes = __byte_perm(a[step / 2], b[step / 2], step % 2 == 0 ? 0x5140 : 0x7362);
    return {Pages::widen(&codes, 0), Pages::widen(&codes, 1)};
  }
};

/// What some of the keys give one query. Scores are in powers of two.
template <int kSize>
struct alignas(16) Part {
  float sums[kSize];
  float highest;
  float total;
};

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
};

/// A lane's share of a warp's work: two queries.
template <class Pages, int kSize>
struct WarpSums {
  float sums[kSize / 16][4] = {};
  float highest[2] = {-FLT_MAX, -FLT_MAX};
  float totals[2] = {};

  /// Turns scores into weights.
  __device__ void weigh(float (&scores)[4]) {
    const float own[] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (__any_sync(kAllLanes, own[0] > highest[0] + kSlack || own[1] > highest[1] + kSlack)) {
#pragma unroll
      for (int query = 0; query < 2; ++query) {
        float raised = fmaxf(own[query], highest[query]);
        for (int distance = 4; distance < kWarp; distance *= 2)
          raised = fmaxf(raised, __shfl_xor_sync(kAllLanes, raised, distance));
        const float shrink = fast_exp2(highest[query] - raised);
        highest[query] = raised;
        totals[query] *= shrink;
#pragma unroll
        for (auto& step : sums) step[query] *= shrink, step[2 + query] *= shrink;
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[i % 2] += scores[i] = fast_exp2(scores[i] - highest[i % 2]);
  }

  __device__ void store(Part<kSize>* parts, int queries) {
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      for (int distance = 4; distance < kWarp; distance *= 2)
        totals[n] += __shfl_xor_sync(kAllLanes, totals[n], distance);
      if (Square::col(n) >= queries) continue;
      Part<kSize>& part = parts[Square::col(n)];
#pragma unroll
      for (int step = 0; step < kSize / 16; step += 2) {
        *reinterpret_cast<float4*>(&part.sums[Values<Pages, kSize>::col(2 * step)]) = {
            sums[step][n], sums[step][2 + n], sums[step + 1][n], sums[step + 1][2 + n]};
      }
      if (lane() < 4) part.highest = highest[n], part.total = totals[n];
    }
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
  const int stride = problem.blocks * warps;
  const int begin = first_key_of(op, item.position);
  const int last_page = item.position / kPageSize;
  const auto seen_in = [&](int page) {
    return Seen{begin - page * int{kPageSize}, item.position + 1 - page * int{kPageSize}};
  };
  const auto number_of = [&](int page) { return op.rows.page_lists[item.table + min(page, last_page)]; };
  const auto bytes_of = [&](int32_t number) {
    return address<uint8_t>(op.cache.pages, int64_t{number} * Pages::kBytes,
                            item.key_head * 2 * kPageSize * kSize * Pages::kBytes);
  };

  int page = begin / kPageSize + blockIdx.x % problem.blocks * warps + threadIdx.x / kWarp;
  const int32_t first_number = number_of(page);
  int32_t next_number = number_of(page + stride);
  wait_for_inputs(op);
  Keys<Pages, kSize> keys;
  Values<Pages, kSize> values;
  keys.load(bytes_of(first_number), seen_in(page));
  values.load(bytes_of(first_number), seen_in(page));
  uint4 q[kSize / kChunk];
#pragma unroll
  for (int pack = 0; pack < kSize / kChunk; ++pack) {
    const int col = keys.col(pack);
    const Fast::Raw raw =
        Fast::load(op.q, item.row, (item.first_head + min(lane() / 4, item.queries - 1)) * kSize + col);
    q[pack] = scaled_query<Pages>(op, raw, item.key_head * kSize + col);
  }

  // Each half of a page is asked for again as soon as its registers are free.
#pragma unroll 1
  for (; page <= last_page; page += stride) {
    const uint8_t* next = bytes_of(next_number);
    next_number = number_of(page + 2 * stride);
    float scores[4];
    keys.score(q, scores);
    keys.load(next, seen_in(page + stride));
    if (op.cap > 0) {
      for (float& score : scores) score = soft_capped(score, problem.unscaled_cap);
    }
    for (int i = 0; i < 4; ++i)
      scores[i] = seen_in(page).has(fragment_row(i / 2)) ? scores[i] * problem.scale : -INFINITY;
    mixed.weigh(scores);
    values.mix(transpose_8x8(Pages::pair(scores[0], scores[1])), transpose_8x8(Pages::pair(scores[2], scores[3])),
               mixed.sums);
    values.load(next, seen_in(page + stride));
  }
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
    for (int i = 0; i < kPack; ++i) own[query].sums[col + i] = block.sums[i];
    if (col == 0) own[query].highest = block.highest, own[query].total = block.total;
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
