// Attention's forward pass in BF16. A block stays on its multiprocessor, and takes one tile of 128 queries after
// another. Two warp groups each meet 64 of them with 128 keys at a time, from the diagonal back. In a third, one
// warp loads, and the others cast the finished tiles.

#include <cuda/atomic>

#include "backend/cuda/fragments.cuh"
#include "backend/cuda/hopper/attention/attention.h"
#include "backend/cuda/hopper/attention/attention_block.cuh"
#include "backend/cuda/hopper/attention/output_caster.cuh"
#include "backend/cuda/hopper/tile_map.h"

namespace octavo::cuda {
namespace {

using namespace attention;

constexpr int kPanelBytes = kKeys * kSwizzleBytes;
/// Weights may pass 1 by this power of two before the sums are scaled anew.
constexpr float kSlack = 6;

struct Problem {
  CUtensorMap q;
  CUtensorMap k;
  CUtensorMap v;
  DocumentTiles tiles;
  Tensor out;
  Target cast;  ///< optional
  const int32_t* live_rows;
  Documents documents;
  float* log_sums;
  int heads;  ///< of queries
  int group;  ///< query heads for each key head
  int routes;
  float factor;  ///< from a product to its score in base 2
};

template <int kSize>
struct Shared {
  using Tile = uint8_t[kSize / kPanelCols][kPanelBytes];
  static constexpr int kSlots = kSize == 128 ? 6 : 8;

  Tile queries;
  Tile slots[kSlots];  ///< keys and values in turn
  Barrier queries_loaded;
  Barrier queries_used;
  Barrier loaded[kSlots];
  Barrier used[kSlots];
  int stored[2 * kWarpsInGroup];  ///< the tiles that each warp has finished. Unlike a barrier, it may run far ahead
};

struct QueryTile {
  TiledDocument document;
  int key_head;
  int head;
  int index;  ///< in the document

  __device__ int top_of(int tile) const { return document.top + tile * kKeys; }
};

/// Routes come longest first, so the blocks take them forwards and backwards in turn.
template <class Step>
__device__ void for_each_tile(const Problem& problem, Step step) {
#pragma unroll 1
  for (int round = 0;; ++round) {
    const int item = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (item >= problem.routes * problem.group) return;
    const Route route = problem.tiles.route(item / problem.group);
    if (route.document.begin == route.document.end) return;
#pragma unroll 1
    for (int leg = route.legs() - 1; leg >= 0; --leg) {
      step(QueryTile{route.document, route.key_head, route.key_head * problem.group + item % problem.group,
                     route.key_tile(leg)});
    }
  }
}

template <int kSize>
__device__ void load_tiles(const Problem& problem, Shared<kSize>& shared) {
  const auto load = [](typename Shared<kSize>::Tile& to, const CUtensorMap& from, int row, int head, Barrier& done) {
    if (is_elected()) {
      done.expect(sizeof(to));
#pragma unroll
      for (int panel = 0; panel < kSize / kPanelCols; ++panel)
        load_tile(to[panel], from, row, head * kSize + panel * kPanelCols, done);
    }
    __syncwarp();
  };
  int tiles = 0;
  Ring<Shared<kSize>::kSlots> ring;
  for_each_tile(problem, [&](const QueryTile& own) {
    shared.queries_used.wait(tiles++ - 1);
    load(shared.queries, problem.q, own.top_of(own.index), own.head, shared.queries_loaded);
#pragma unroll 1
    for (int left = 2 * own.index + 1; left >= 0; --left, ring.advance()) {
      shared.used[ring.slot].wait(ring.round - 1);
      load(shared.slots[ring.slot], left % 2 == 1 ? problem.k : problem.v, own.top_of(left / 2), own.key_head,
           shared.loaded[ring.slot]);
    }
  });
}

template <int kSize>
__device__ void cast_tiles(const Problem& problem, Shared<kSize>& shared, int warp) {
  OutputCaster<kSize> caster(problem.out, problem.cast, warp, kWarpsInGroup - 1);
  const auto tail = static_cast<int>(start_of(problem.documents, problem.documents.count, problem.out.rows));
  const auto rows = static_cast<int>(problem.cast.fp8.rows);
#pragma unroll 1
  for (int index = blockIdx.x; tail + index / problem.heads * kKeys < rows; index += gridDim.x) {
    const int first = tail + index / problem.heads * kKeys;
    caster.cast(index % problem.heads, first, min(first + kKeys, rows), 0);
  }
  const int live = problem.live_rows != nullptr ? *problem.live_rows : tail;
  int tiles = 0;
  for_each_tile(problem, [&](const QueryTile& own) {
    const ::cuda::atomic_ref<int, ::cuda::thread_scope_block> stored(shared.stored[lane() % (2 * kWarpsInGroup)]);
    while (__any_sync(kAllLanes, stored.load(::cuda::memory_order_acquire) <= tiles)) __nanosleep(128);
    __syncwarp();
    ++tiles;
    caster.cast(own.head, max(own.top_of(own.index), own.document.begin), own.top_of(own.index + 1), live);
    __syncwarp();
  });
  caster.finish();
}

/// A warp group's 64 queries. A lane has two of them.
template <int kSize>
class Queries {
 public:
  __device__ Queries(const Problem& problem, Shared<kSize>& shared, int group)
      : problem_(problem), shared_(shared), group_(group) {
    if (group == 1) pass_turn();
  }

  __device__ void attend(const QueryTile& own) {
    hold_queries();
    const int absent = own.document.begin - own.document.top;
    float scores[kScores];
    take_turn();
    start_scores(scores);
    pass_turn();
    wait_for_products<0>();
    pin(scores);
    shared_.used[keys_.slot].arrive_as_warp();
    hide(scores, own.index == 0 ? absent : 0, [](int half) { return query(half); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      levels_[half] = top_of(scores, half);
      totals_[half] = 0;
    }
    weigh(scores);
    hold(scores);
#pragma unroll
    for (float& sum : sums_) sum = 0;
#pragma unroll 1
    for (int left = own.index; left > 0; --left) {
      const auto values = keys_;
      next_keys();
      take_turn();
      start_scores(scores);
      start_mixing(values);
      pass_turn();
      wait_for_products<1>();
      pin(scores);
      shared_.used[keys_.slot].arrive_as_warp();
      if (left == 1 && absent > 0) hide(scores, absent, [](int /*half*/) { return kKeys; });
      float shrinks[2];
      const bool rises = raise_levels(scores, shrinks);
      weigh(scores);
      pin(scores);
      // This wait is over. Its loop keeps ptxas from waiting for the second product before it weighs the first.
      shared_.loaded[values.slot + 1].wait(values.round);
      finish_mixing(values);
      if (rises) {
#pragma unroll
        for (int i = 0; i < kSize / 2; ++i) sums_[i] *= shrinks[i / 2 % 2];
      }
      hold(scores);
    }
    start_mixing(keys_);
    finish_mixing(keys_);
    next_keys();
    store(own);
    if (problem_.cast.fp8.data == nullptr) return;
    __syncwarp();
    const ::cuda::atomic_ref<int, ::cuda::thread_scope_block> stored(shared_.stored[threadIdx.x / kWarp]);
    if (lane() == 0) stored.store(tiles_, ::cuda::memory_order_release);
  }

 private:
  static constexpr int kScores = kKeys / 2;
  using Slot = Ring<Shared<kSize>::kSlots>;  ///< of keys; their values are in the next

  /// Among the 128.
  __device__ static int query(int half) { return threadIdx.x / kWarp * 16 + fragment_row(half); }

  /// One group multiplies while the other weighs.
  __device__ void take_turn() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(2 * kGroup) : "memory"); }
  __device__ void pass_turn() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - group_), "n"(2 * kGroup) : "memory");
  }

  __device__ void next_keys() {
    keys_.advance();
    keys_.advance();
  }

  __device__ void hold_queries() {
    shared_.queries_loaded.wait(tiles_++);
    const int row = threadIdx.x / kWarp * 16 + lane() % 16;
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      const int unit = (step % 4 * 2 + lane() / 16) ^ (lane() % 8);
      load_square(&shared_.queries[step / 4][row * kSwizzleBytes + unit * sizeof(uint4)], queries_[step]);
    }
    shared_.queries_used.arrive_as_warp();
  }

  __device__ void start_scores(float (&scores)[kScores]) const {
    const int slot = uniform(keys_.slot);
    shared_.loaded[slot].wait(keys_.round);
    const Operand k = Operand::at(shared_.slots[slot]);
    begin_products();
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step)
      multiply<Depth::along>(scores, queries_[step], k.plus(step / 4 * kPanelBytes + step % 4 * kStepBytes), step > 0);
    commit_products();
  }

  /// Leaves the keys from `first` to `last(half)`.
  template <class Last>
  __device__ static void hide(float (&scores)[kScores], int first, Last last) {
    const int own = lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const int key = i / 4 * 8 + i % 2;
      if (key < first - own || key > last(i / 2 % 2) - own) scores[i] = -INFINITY;
    }
  }

  __device__ float top_of(const float (&scores)[kScores], int half) const {
    float tops[] = {scores[2 * half], scores[2 * half + 1]};
#pragma unroll
    for (int n = 2; n < kScores / 2; ++n) tops[n % 2] = fmaxf(tops[n % 2], scores[n / 2 * 4 + 2 * half + n % 2]);
    return row_max(fmaxf(tops[0], tops[1])) * problem_.factor;
  }

  /// Whether the sums must shrink.
  __device__ bool raise_levels(const float (&scores)[kScores], float (&shrinks)[2]) {
    bool rises = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = top_of(scores, half);
      const float level = top > levels_[half] + kSlack ? top : levels_[half];
      rises |= level > levels_[half];
      shrinks[half] = fast_exp2(levels_[half] - level);
      totals_[half] *= shrinks[half];
      levels_[half] = level;
    }
    return __any_sync(kAllLanes, rises);
  }

  __device__ void weigh(float (&scores)[kScores]) {
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      totals_[i / 2 % 2] += scores[i] = fast_exp2(fmaf(scores[i], problem_.factor, -levels_[i / 2 % 2]));
  }

  __device__ void hold(const float (&weights)[kScores]) {
#pragma unroll
    for (int i = 0; i < kScores / 2; ++i) held_[i / 4][i % 4] = Fast::pair(weights[2 * i], weights[2 * i + 1]);
  }

  __device__ void start_mixing(Slot keys) {
    const int slot = uniform(keys.slot + 1);
    shared_.loaded[slot].wait(keys.round);
    const Operand v = Operand::at(shared_.slots[slot], kPanelBytes);
    pin(sums_);
    begin_products();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
      multiply<Depth::across>(sums_, held_[step], v.plus(step * 16 * kSwizzleBytes), true);
    commit_products();
  }

  __device__ void finish_mixing(Slot keys) {
    wait_for_products<0>();
    pin(sums_);
    shared_.used[keys.slot + 1].arrive_as_warp();
  }

  __device__ void store(const QueryTile& own) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own.top_of(own.index) + query(half);
      const bool is_live = own.document.has(row);
      const float total = row_sum(totals_[half]);
      store_row<kSize>(sums_, half, __fdividef(1, total), address<uint16_t>(problem_.out, row, own.head * kSize),
                       is_live);
      if (is_live && lane() % 4 == 0) {
        problem_.log_sums[problem_.tiles.log_sum_place(own.document, row, own.head, problem_.heads)] =
            (levels_[half] + __log2f(total)) * (1 / kLog2E);
      }
    }
  }

  const Problem& problem_;
  Shared<kSize>& shared_;
  int group_;
  int tiles_ = 0;
  Slot keys_;
  uint32_t queries_[kSize / 16][4];
  uint32_t held_[kKeys / 16][4];  ///< the weights that are still to be mixed
  float levels_[2];               ///< the score that has a weight of 1
  float totals_[2];               ///< of this lane's weights
  float sums_[kSize / 2];
};

template <int kSize>
__global__ void __launch_bounds__(3 * kGroup, 1) attend(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared<kSize>*>(swizzled_memory);
  if (threadIdx.x == 0) {
    shared.queries_loaded.start(1);
    shared.queries_used.start(2 * kWarpsInGroup);
    for (Barrier& loaded : shared.loaded) loaded.start(1);
    for (Barrier& used : shared.used) used.start(2 * kWarpsInGroup);
    for (int& stored : shared.stored) stored = 0;
  }
  __syncthreads();
  const int group = warp_group();
  if (group < 2) {
    take_registers<232>();
    Queries<kSize> queries(problem, at_hand(shared), group);
    for_each_tile(problem, [&](const QueryTile& own) { queries.attend(own); });
  } else {
    give_up_registers<40>();
    if (const int warp = warp_index() - 2 * kWarpsInGroup; warp == 0) {
      load_tiles(problem, shared);
    } else if (problem.cast.fp8.data != nullptr) {
      cast_tiles(problem, shared, warp - 1);
    }
  }
}

}  // namespace

bool run_hopper_attention(const CausalAttention& op, const Queue& queue) {
  const DocumentTiles tiles = DocumentTiles::plan(op, Padding::before, queue);
  const bool casts = suits_output_caster(op.cast.out);
  if (queue.scratch.dry()) return casts;
  const Problem problem{tile_map(op.q, kKeys),
                        tile_map(op.k, kKeys),
                        tile_map(op.v, kKeys),
                        tiles,
                        op.out,
                        casts ? Target::of(op.cast.out, 0, op.out.cols) : Target{},
                        op.cast.live_rows,
                        op.documents,
                        op.log_sums.as<float>(),
                        static_cast<int>(op.heads.queries),
                        static_cast<int>(op.heads.queries / op.heads.keys),
                        tiles.blocks(),
                        op.heads.softmax_scale() * kLog2E};
  const bool is_wide = op.heads.size == 128;
  launch_as(queue,
            {.blocks = static_cast<unsigned>(std::min(problem.routes * problem.group, queue.gpu.multiprocessors)),
             .threads = 3 * kGroup,
             .shared_bytes = is_wide ? sizeof(Shared<128>) : sizeof(Shared<64>)},
            is_wide ? attend<128> : attend<64>, problem);
  return casts;
}

}  // namespace octavo::cuda
