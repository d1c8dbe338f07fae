// Attention of prompts on a paged cache.
//
// A block takes 128 queries at a time: the heads of one key head, in neighbouring rows. One warp group gathers 64 keys
// and values from their pages and widens them into shared memory. Two groups multiply, and each weighs one tile's
// scores while the tile before it is mixed.
//
// A head of 256 has no registers for all its sums. So two items each score with all of its columns, and mix half.
//
// Within each 32 columns, shared memory has the pairs in the order that gives a multiplying lane eight neighbours. So
// it loads its queries and stores its results as whole packs.

#include "backend/cuda/attention/page_formats.cuh"
#include "backend/cuda/attention/paged_attention.h"
#include "backend/cuda/fragments.cuh"
#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda {
namespace {

constexpr int kKeys = kWarpsInGroup * kPageSize;
constexpr int kPanelCols = kSwizzleBytes / 2;
constexpr int kPanelBytes = kKeys * kSwizzleBytes;
constexpr int kStages = 4;

/// A head is gathered and mixed in slices of whole panels. One of 96 is padded with zeros.
constexpr int slice_cols(int size) { return size > kPanelCols ? 2 * kPanelCols : kPanelCols; }
constexpr int slices_of(int size) { return static_cast<int>(ceil_div(size, slice_cols(size))); }

template <int kSize>
struct Shared {
  /// Every slice of the keys, and then one of the values.
  uint8_t stages[kStages][slices_of(kSize) + 1][slice_cols(kSize) / kPanelCols][kPanelBytes];
  Barrier filled[kStages];
  Barrier used[kStages];
};

struct Problem {
  PagedAttention op;
  int group;
  int items;
  float scale;
  uint32_t window;  ///< INT32_MAX for none
  float unscaled_cap;
};

/// Items come longest first, so the blocks take them in turn there and back.
__device__ int item_of(int round) {
  return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
}

/// One slice of one key head of one tile.
template <int kSize>
struct Item {
  __device__ Item(const Problem& problem, int index)
      : tile(problem.op.rows.tiles[index / slices_of(kSize) / static_cast<int>(problem.op.heads.keys)]),
        key_head(index / slices_of(kSize) % static_cast<int>(problem.op.heads.keys)),
        first_col(index % slices_of(kSize) * slice_cols(kSize)),
        first_seen(first_key_of(problem.op, tile.position)),
        end(tile.position + tile.rows) {}

  __device__ int begin() const { return first_seen / kKeys * kKeys; }

  QueryTile tile;
  int key_head;
  int first_col;
  int first_seen;
  int end;
};

/// A warp brings one page for each stage, and a lane 32 columns of a row at a time.
template <class Pages, int kSize>
class Gatherer {
 public:
  __device__ explicit Gatherer(const Problem& problem) : problem_(problem), item_(problem, index_) {}

  __device__ void run(Shared<kSize>& shared) {
    Source next = take_source();
    wait_for_earlier_kernel();
    let_next_kernel_start();
#pragma unroll
    for (int part = 0; part < kPartsHeld; ++part) load(part, next);
    Source after = take_source();
    for (Ring<kStages> ring; next.bytes != nullptr; ring.advance()) {
      const Source own = next;
      next = after;
      after = take_source();
      shared.used[ring.slot].wait(ring.round - 1);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        store(part, shared.stages[ring.slot][part / kPasses][0]);
        load((part + kPartsHeld) % kParts, part + kPartsHeld < kParts ? own : next);
      }
      shared.filled[ring.slot].arrive_as_warp();
    }
  }

 private:
  static constexpr int kPieces = slices_of(kSize) + 1;
  static constexpr int kChunks = slice_cols(kSize) / kChunk;
  static constexpr int kRowsAtOnce = kWarp / kChunks;
  static constexpr int kPasses = kPageSize / kRowsAtOnce;
  static constexpr int kLoads = kChunk * Pages::kBytes / sizeof(uint4);
  static constexpr int kParts = kPieces * kPasses;
  /// In registers, on their way. Wide heads in BF16 have room for only a third of a stage.
  static constexpr int kPartsHeld = kParts * kLoads > 16 ? kParts / 3 : kParts;

  struct Source {
    const uint8_t* bytes = nullptr;  ///< null after the last
    int32_t page = 0;
    int places = 0;
    int first_col = 0;  ///< of the values
  };

  __device__ static int chunk() { return lane() % kChunks; }
  __device__ static int place(int part) { return part % kPasses * kRowsAtOnce + lane() / kChunks; }
  __device__ static int first_row() { return group_thread() / kWarp * kPageSize; }

  __device__ Source take_source() {
    if (index_ >= problem_.items) return {};
    const PagedAttention& op = problem_.op;
    const int first = key_ + first_row();
    // A page before the window may no longer be the sequence's.
    const bool is_seen = first + kPageSize > item_.first_seen && chunk() * kChunk < kSize;
    const Source source{
        address<uint8_t>(op.cache.pages, 0,
                         (item_.key_head * 2 * kPageSize * kSize + chunk() * kChunk) * Pages::kBytes),
        op.rows.page_lists[item_.tile.table + max(min(first, item_.end - 1), item_.first_seen) / kPageSize],
        is_seen ? item_.end - first : 0, item_.first_col};
    key_ += kKeys;
    if (key_ >= item_.end && (index_ = item_of(++round_)) < problem_.items) {
      item_ = Item<kSize>(problem_, index_);
      key_ = item_.begin();
      prefetch_queries();
    }
    return source;
  }

  __device__ void prefetch_queries() const {
    const int row = item_.tile.first_row + min(group_thread() / problem_.group, item_.tile.rows - 1);
    const int head = item_.key_head * problem_.group + group_thread() % problem_.group;
    for (int col = 0; col < kSize; col += kPanelCols)
      prefetch(address<uint16_t>(problem_.op.q, row, head * kSize + col));
  }

  __device__ void load(int part, const Source& source) {
    const int piece = part / kPasses;
    const int start = piece < kPieces - 1 ? piece * slice_cols(kSize) : int{kPageSize} * kSize + source.first_col;
    const uint8_t* page = source.bytes + source.page * problem_.op.cache.pages.stride * Pages::kBytes;
    const auto* from = reinterpret_cast<const uint4*>(page + (start + place(part) * kSize) * Pages::kBytes);
#pragma unroll
    for (int n = 0; n < kLoads; ++n) {
      const uint4 loaded = place(part) < source.places ? __ldca(from + n) : uint4{};
      uint32_t* words = &words_[part % kPartsHeld][4 * n];
      words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
    }
  }

  /// The two panels start in the same bank, so the lanes of the second take their units in another order.
  __device__ void store(int part, uint8_t* panels) const {
    const int panel = chunk() / 2;
    const int row = first_row() + place(part);
    auto* units = reinterpret_cast<uint4*>(panels + panel * kPanelBytes + row * kSwizzleBytes);
#pragma unroll
    for (int unit = 0; unit < 4; ++unit) {
      const auto pair = [&](int quarter) {
        const uint32_t first = Pages::widen(words_[part % kPartsHeld], 4 * quarter + unit);
        const uint32_t second = Pages::widen(words_[part % kPartsHeld], 4 * quarter + (unit ^ 2));
        return panel == 0 ? first : second;
      };
      units[(chunk() % 2 * 4 + (unit ^ 2 * panel)) ^ (row % 8)] = {pair(0), pair(1), pair(2), pair(3)};
    }
  }

  const Problem& problem_;
  int round_ = 0;
  int index_ = item_of(0);
  Item<kSize> item_;
  int key_ = item_.begin();
  uint32_t words_[kPartsHeld][4 * kLoads];
};

/// A warp group's 64 queries of one item. A lane has two of them.
template <class Pages, int kSize>
class Attender {
 public:
  __device__ Attender(const Problem& problem, int index) : problem_(problem), item_(problem, index) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = min(query(half) / problem.group, item_.tile.rows - 1);
      positions_[half] = item_.tile.position + row;
#pragma unroll
      for (int chunk = 0; chunk < kSize / kChunk; ++chunk) {
        const Fast::Raw raw = Fast::load(problem.op.q, item_.tile.first_row + row, head(half) * kSize + col(chunk));
        const uint4 pairs = scaled_query<Pages>(problem.op, raw, item_.key_head * kSize + col(chunk));
        q_[2 * chunk][half] = pairs.x, q_[2 * chunk][2 + half] = pairs.y;
        q_[2 * chunk + 1][half] = pairs.z, q_[2 * chunk + 1][2 + half] = pairs.w;
      }
    }
  }

  __device__ void run(Shared<kSize>& shared, Ring<kStages>& ring) {
    start_scores(shared, ring);
    wait_for_products<0>();
    weigh(item_.begin());
    round_weights();
#pragma unroll 1
    for (int key = item_.begin() + kKeys; key < item_.end; key += kKeys) {
      const int earlier = ring.slot;
      ring.advance();
      start_scores(shared, ring);
      start_mixing(shared, earlier);
      wait_for_products<1>();
      weigh(key);
      finish_mixing(shared, earlier);
      if (__any_sync(kAllLanes, shrinks_[0] != 1 || shrinks_[1] != 1)) {
#pragma unroll
        for (int i = 0; i < slice_cols(kSize) / 2; ++i) sums_[i] *= shrinks_[i / 2 % 2];
      }
      round_weights();
    }
    pin(sums_);
    begin_products();
    start_mixing(shared, ring.slot);
    finish_mixing(shared, ring.slot);
    ring.advance();
    store();
  }

 private:
  /// Weights may pass 1 by this power of two before the sums are scaled anew.
  static constexpr float kSlack = 6;

  __device__ static int query(int half) { return threadIdx.x / kWarp * 16 + fragment_row(half); }
  __device__ static int col(int chunk) { return chunk * kChunk + lane() % 4 * kPack; }
  __device__ int head(int half) const { return item_.key_head * problem_.group + query(half) % problem_.group; }

  __device__ void start_scores(Shared<kSize>& shared, const Ring<kStages>& ring) {
    shared.filled[ring.slot].wait(ring.round);
    publish_shared();  // here, because in the gatherer it would wait for the next stage's loads
    const Operand keys = Operand::at(shared.stages[ring.slot][0]);
    pin(sums_);
    begin_products();
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      multiply<Depth::along, Pages::kFp8>(scores_, q_[step], keys.plus(step / 4 * kPanelBytes + step % 4 * 32),
                                          step > 0);
    }
    commit_products();
  }

  __device__ void start_mixing(Shared<kSize>& shared, int slot) {
    const Operand values = Operand::at(shared.stages[slot][slices_of(kSize)], kPanelBytes);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      multiply<Depth::across, Pages::kFp8>(sums_, weights_[step], values.plus(step * 16 * kSwizzleBytes), true);
    }
    commit_products();
  }

  __device__ void finish_mixing(Shared<kSize>& shared, int slot) {
    wait_for_products<0>();
    pin(sums_);
    shared.used[slot].arrive_as_warp();
  }

  __device__ void weigh(int first_key) {
    pin(scores_);
    if (problem_.unscaled_cap > 0) {
#pragma unroll
      for (float& score : scores_) score = soft_capped(score, problem_.unscaled_cap);
    }
    if (first_key + kKeys > item_.tile.position + 1 || item_.end - first_key > static_cast<int>(problem_.window)) {
      const int own_key = first_key + lane() % 4 * 2;
      const uint32_t ages[] = {static_cast<uint32_t>(positions_[0] - own_key),
                               static_cast<uint32_t>(positions_[1] - own_key)};
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i)  // a later key's age wraps around
        scores_[i] = ages[i / 2 % 2] - (i / 4 * 8 + i % 2) < problem_.window ? scores_[i] : -INFINITY;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto score = [&](int n) -> float& { return scores_[n / 2 * 4 + 2 * half + n % 2]; };
      float top = score(0);
#pragma unroll
      for (int n = 1; n < kKeys / 4; ++n) top = fmaxf(top, score(n));
      top = row_max(top) * problem_.scale;
      const float raised = top > highest_[half] + kSlack ? top : highest_[half];
      shrinks_[half] = fast_exp2(highest_[half] - raised);
      highest_[half] = raised;
      totals_[half] *= shrinks_[half];
#pragma unroll
      for (int n = 0; n < kKeys / 4; ++n)
        totals_[half] += score(n) = fast_exp2(fmaf(score(n), problem_.scale, -raised));
    }
  }

  __device__ void round_weights() {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) weights_[i / 4][i % 4] = Pages::pair(scores_[2 * i], scores_[2 * i + 1]);
  }

  __device__ void store() const {
    const PagedAttention& op = problem_.op;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float inverse = 1.0F / row_sum(totals_[half]);
      const int row = query(half) / problem_.group;
      if (row >= item_.tile.rows) continue;
#pragma unroll
      for (int chunk = 0; chunk < std::min(kSize, slice_cols(kSize)) / kChunk; ++chunk) {
        const int at = item_.first_col + col(chunk);
        Pack sums;
#pragma unroll
        for (int i = 0; i < kPack; ++i) sums[i] = sums_[16 * chunk + i / 2 * 4 + 2 * half + i % 2];
        *reinterpret_cast<Fast::Raw*>(address<uint16_t>(op.out, item_.tile.first_row + row, head(half) * kSize + at)) =
            real_values<Pages>(op, sums, inverse, item_.key_head * kSize + at);
      }
    }
  }

  const Problem& problem_;
  Item<kSize> item_;
  int positions_[2];
  uint32_t q_[kSize / 16][4];
  uint32_t weights_[kKeys / 16][4];
  float scores_[kKeys / 2];
  float sums_[slice_cols(kSize) / 2] = {};
  float highest_[2] = {-FLT_MAX, -FLT_MAX};
  float totals_[2] = {};
  float shrinks_[2];
};

template <class Pages, int kSize>
__global__ void __launch_bounds__(3 * kGroup, 1) attend_in_tiles(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared<kSize>*>(swizzled_memory);
  if (threadIdx.x == 0) {
    for (Barrier& filled : shared.filled) filled.start(kWarpsInGroup);
    for (Barrier& used : shared.used) used.start(2 * kWarpsInGroup);
  }
  __syncthreads();
  if (warp_group() == 2) {
    give_up_registers<(kSize > 128 ? 104 : 120)>();
    Gatherer<Pages, kSize>(problem).run(shared);
  } else {
    take_registers<(kSize > 128 ? 200 : 192)>();
    wait_for_earlier_kernel();
    let_next_kernel_start();
    Ring<kStages> ring;
    for (int round = 0; item_of(round) < problem.items; ++round)
      Attender<Pages, kSize>(problem, item_of(round)).run(shared, ring);
  }
}

}  // namespace

void run_prompt_attention(const PagedAttention& op, const Queue& queue) {
  const Problem problem{
      op,
      static_cast<int>(op.heads.queries / op.heads.keys),
      static_cast<int>(op.rows.tile_count * op.heads.keys * slices_of(static_cast<int>(op.heads.size))),
      op.heads.softmax_scale() * kLog2E,
      static_cast<uint32_t>(op.window > 0 ? std::min<int64_t>(op.window, INT32_MAX) : INT32_MAX),
      op.cap / op.heads.softmax_scale()};
  with_format_of(op, [&]<class Pages, class Size>(Pages, Size) {
    launch_as(queue,
              {.blocks = static_cast<unsigned>(std::min(problem.items, queue.gpu.multiprocessors)),
               .threads = 3 * kGroup,
               .shared_bytes = sizeof(Shared<Size::value>),
               .follows = true},
              attend_in_tiles<Pages, Size::value>, problem);
  });
}

}  // namespace octavo::cuda
