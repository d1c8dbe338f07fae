#pragma once

// A block takes some query heads of one row and one key head. It first turns those queries, and stores that head's new
// key and value: its row's own, and those of any other row that lie in its pages. Blocks that do so for the same row
// store the same bytes. A long row is split over several blocks, and the first of them merges their sums.

#include "backend/cuda/attention/page_walk.cuh"
#include "backend/cuda/hopper/persistent/mailbox.cuh"

namespace octavo::cuda::persistent {

static_assert(kMostQueries == kQueriesInWarp);

constexpr int query_bytes_of(int head_size) { return kMostQueries * (2 * head_size + 16); }

constexpr int shared_bytes_of(const AttentionPhase& phase) {
  return query_bytes_of(phase.head_size) + std::max(kWorkerWarps, phase.splits) * phase.part_bytes();
}

/// A block's item. Finding it takes several trips to memory, so it is kept from one layer to the next.
struct Place {
  int row;
  int key_head;
  int first_head;
  int queries;
  int split;
  int splits;  ///< that the row is long enough for
  int table;
  int begin;
  int position;
  PageSteps steps;
  uint32_t new_rows;  ///< a bit for each row whose new key this one sees
  bool first_page_is_new;
  int lane_slot;  ///< of the row with this lane's number
  int lane_position;

  __device__ static Place find(const AttentionPhase& phase, int rows, int index) {
    constexpr int kMostUnsplitPages = 3 * kWorkerWarps;  // which take about as long as merging blocks
    const int item = index / phase.splits;
    Place place{};
    place.split = index % phase.splits;
    place.row = item / (phase.bunches() * phase.key_heads);
    place.key_head = item / phase.bunches() % phase.key_heads;
    place.first_head = place.key_head * phase.group + item % phase.bunches() * kMostQueries;
    place.queries = min(kMostQueries, (place.key_head + 1) * phase.group - place.first_head);
    place.table = __ldg(phase.tables + place.row);
    place.position = __ldg(phase.positions + place.row);
    place.lane_slot = lane() < rows ? __ldg(phase.slots + lane()) : -1;
    place.lane_position = lane() < rows ? __ldg(phase.positions + lane()) : 0;
    place.splits = 1;
    if (place.table < 0) return place;

    place.begin = phase.window > 0 ? max(place.position + 1 - phase.window, 0) : 0;
    const HeadPages pages = place.pages_at(phase, nullptr);
    const int count = pages.last_page() - place.begin / kPageSize + 1;
    if (count > kMostUnsplitPages) place.splits = min(phase.splits, (count + kWorkerWarps - 1) / kWorkerWarps);
    place.steps = PageSteps::of(pages, place.split * kWorkerWarps + threadIdx.x / kWarp, place.splits * kWorkerWarps);
    const bool is_seen = place.lane_slot >= 0 && place.lane_position >= place.begin &&
                         place.lane_position <= place.position &&
                         pages.number_of(place.lane_position / kPageSize) == place.lane_slot / kPageSize;
    place.new_rows = __ballot_sync(kAllLanes, is_seen);
    place.first_page_is_new = __any_sync(kAllLanes, is_seen && place.lane_slot / kPageSize == place.steps.first_number);
    return place;
  }

  __device__ HeadPages pages_at(const AttentionPhase& phase, const uint8_t* first) const {
    return {phase.page_lists + table, first, phase.page_bytes, begin, position};
  }
};

/// One block's work. Outside the walk through the pages, a lane has two neighbouring columns at a time.
template <class Pages, int kSize>
class Attender {
 public:
  __device__ Attender(const Phase& phase, const Place& place, uint8_t* memory)
      : phase_(phase),
        op_(phase.attention),
        place_(place),
        turned_(reinterpret_cast<Query*>(memory)),
        parts_(reinterpret_cast<Part<kSize>*>(memory + query_bytes_of(kSize))) {}

  __device__ __forceinline__ void run(const Workspace& workspace, Gate& gate) const {
    if (place_.split >= place_.splits) return;
    if (place_.table < 0) {
      gate.pass();
      return for_each_query([&](int query) { write(query, {}); });
    }
    PageWalk<Pages, kSize> walk(place_.pages_at(op_, head_in_page(0)), place_.steps);
    Fit of_values;
    place_head(
        warp_index(), gate, [&]() __attribute__((always_inline)) {
          if (kLoadsEarly) walk.load_first();
          of_values = fit(true, min(col(), kSize - 2));
        });
#pragma unroll 1
    for (int index = kWorkerWarps + warp_index(); index < place_.queries + 2 * __popc(place_.new_rows);
         index += kWorkerWarps)
      place_head(index, gate, [] {});
    gate.sync();
    if (!kLoadsEarly || place_.first_page_is_new) walk.load_first();

    typename PageWalk<Pages, kSize>::Queries q;
#pragma unroll
    for (int pack = 0; pack < kSize / kChunk; ++pack)
      q[pack] = turned_[min(lane() / 4, place_.queries - 1)].packs[Keys<Pages, kSize>::col(pack) / kPack];
    WarpSums<Pages, kSize> mixed;
    walk.attend(q, op_.scale, op_.unscaled_cap, mixed);
    mixed.store(parts_ + threadIdx.x / kWarp * place_.queries, place_.queries);
    sync_workers();
    if (place_.splits == 1) {
      finish<kWorkerWarps>(kWorkerWarps, of_values);
    } else if (exchange_parts(workspace)) {
      finish<kMostSplits>(place_.splits, of_values);
    }
    if (op_.next_pages == nullptr) return;
    // This warp's first two pages of the next layer, into L2.
    for (const int32_t page : {place_.steps.first_number, place_.steps.next_number}) {
      for (int byte = lane() * 128; byte < kHeadBytes; byte += kWarp * 128)
        prefetch(op_.next_pages + offset_of(page) + byte);
    }
  }

 private:
  static constexpr int kHalf = kSize / 2;
  static constexpr int kHeadBytes = 2 * kPageSize * kSize * Pages::kBytes;  ///< in a page
  static constexpr int kThreadsOfQuery = kSize == 96 ? 64 : kHalf;
  static constexpr bool kLoadsEarly = kSize * Pages::kBytes <= 256;  ///< there are registers for the first page

  struct Query {
    uint4 packs[kSize / kPack + 1];
  };

  /// The calibration of two columns.
  struct Fit {
    float2 centres;
    float2 scales;
  };

  struct Merged {
    float2 sums;
    float highest;
    float total;
  };

  __device__ static float2 load_two(const float* from) { return __ldg(reinterpret_cast<const float2*>(from)); }

  __device__ int64_t offset_of(int page) const { return int64_t{page} * op_.page_bytes + place_.key_head * kHeadBytes; }
  __device__ uint8_t* head_in_page(int page) const { return op_.pages + offset_of(page); }

  __device__ Fit fit(bool of_values, int at) const {
    if constexpr (!Pages::kFp8) return {{0, 0}, {1, 1}};
    const float* centres = op_.calibration + ((of_values ? op_.key_heads : 0) + place_.key_head) * kSize + at;
    return {load_two(centres), load_two(centres + op_.calibration_stride)};
  }

  /// A warp takes one of the block's queries, or after those a new key or value. It calls `meanwhile()` while that
  /// is on its way.
  template <class Meanwhile>
  __device__ __forceinline__ void place_head(int index, Gate& gate, Meanwhile meanwhile) const {
    constexpr int kPairs = kSize > 128 ? 4 : 2;  // each in the first half is followed by its partner in the second
    const int stored = index - place_.queries;
    const bool is_query = stored < 0;
    const bool is_value = !is_query && stored % 2 == 1;
    uint32_t rows = place_.new_rows;
#pragma unroll 1
    for (int skipped = 0; skipped < stored / 2; ++skipped) rows &= rows - 1;
    const int row = is_query || rows == 0 ? place_.row : __ffs(rows) - 1;
    const unsigned slot = __shfl_sync(kAllLanes, place_.lane_slot, row);
    const int position = __shfl_sync(kAllLanes, place_.lane_position, row);
    const bool has_cols = 2 * lane() < kHalf && (is_query || rows != 0);
    const auto col_of = [&](int n) { return n % 2 * kHalf + n / 2 * 2 * kWarp + (has_cols ? 2 * lane() : 0); };
    const uint16_t* gain = is_value ? nullptr : op_.gains[is_query ? 0 : 1];
    const float* table = is_value ? nullptr : op_.angles[is_query ? 0 : 1];
    Fit fits[kPairs];
    uint32_t gains[kPairs];
    float2 angles[kPairs];
#pragma unroll
    for (int n = 0; n < kPairs; ++n) {
      fits[n] = fit(is_value, col_of(n));
      gains[n] = gain != nullptr ? __ldg(reinterpret_cast<const uint32_t*>(gain + col_of(n))) : 0;
      angles[n] = table != nullptr ? load_two(table + int64_t{position} * op_.angles_stride + col_of(n))
                                   : float2{1.0F - n % 2, 1.0F - n % 2};
    }
    const int head =
        is_query ? place_.first_head + index : (op_.group + (is_value ? 1 : 0)) * op_.key_heads + place_.key_head;
    const uint16_t* source = op_.qkv + row * op_.qkv_stride + head * kSize;
    uint8_t* cached =
        head_in_page(slot / kPageSize) + ((is_value ? kPageSize : 0) + slot % kPageSize) * kSize * Pages::kBytes;
    const float offset = op_.gain_offset;
    const float epsilon = op_.epsilon;
    uint32_t raw[kPairs];
    const auto at = [&](int n) { return source + col_of(n); };
    const bool polls = gate.before_input();
    request(
        raw, [&](int /*n*/) { return has_cols; }, at);
    meanwhile();
    if (polls) poll<Halves>(raw, at);

    float2 x[kPairs];
    float squares = 0;
#pragma unroll
    for (int n = 0; n < kPairs; ++n) {
      x[n] = {half_of(raw[n], 0), half_of(raw[n], 1)};
      squares += x[n].x * x[n].x + x[n].y * x[n].y;
    }
    if (gain != nullptr) {
      const float inverse = rsqrtf(fmaf(warp_sum(squares), 1.0F / kSize, epsilon));
#pragma unroll
      for (int n = 0; n < kPairs; ++n)
        x[n] = {x[n].x * (half_of(gains[n], 0) + offset) * inverse, x[n].y * (half_of(gains[n], 1) + offset) * inverse};
    }
    if (!has_cols) return;
#pragma unroll
    for (int n = 0; n < kPairs; ++n) {
      const float2 cosines = angles[n & ~1];
      const float2 sines = n % 2 == 0 ? float2{-angles[n | 1].x, -angles[n | 1].y} : angles[n];
      const float2 turned{x[n].x * cosines.x + x[n ^ 1].x * sines.x, x[n].y * cosines.y + x[n ^ 1].y * sines.y};
      const auto& [centres, scales] = fits[n];
      if (is_query) {
        reinterpret_cast<uint32_t*>(turned_[index].packs)[col_of(n) / 2] =
            Pages::pair(turned.x * scales.x, turned.y * scales.y);
      } else if constexpr (Pages::kFp8) {
        reinterpret_cast<uint16_t*>(cached)[col_of(n) / 2] = __nv_cvt_float2_to_fp8x2(
            {__fdividef(turned.x - centres.x, scales.x), __fdividef(turned.y - centres.y, scales.y)}, __NV_SATFINITE,
            __NV_E4M3);
      } else {
        reinterpret_cast<uint32_t*>(cached)[col_of(n) / 2] = Fast::pair(turned.x, turned.y);
      }
    }
  }

  __device__ static int col() { return threadIdx.x % kThreadsOfQuery * 2; }

  template <class Visit>
  __device__ void for_each_query(Visit visit) const {
#pragma unroll 1
    for (int query = threadIdx.x / kThreadsOfQuery; query < place_.queries && col() < kSize;
         query += kWorkers / kThreadsOfQuery)
      visit(query);
  }

  template <int kMostParts>
  __device__ Merged merged(int query, int count) const {
    float2 sums[kMostParts];
    float2 weights[kMostParts];  // the highest score, and the total
    Merged all{{}, -FLT_MAX, 0};
#pragma unroll
    for (int n = 0; n < kMostParts; ++n) {
      const Part<kSize>& part = parts_[min(n, count - 1) * place_.queries + query];
      sums[n] = *reinterpret_cast<const float2*>(&part.sums[col()]);
      weights[n] = *reinterpret_cast<const float2*>(&part.highest);
      all.highest = fmaxf(all.highest, weights[n].x);
    }
#pragma unroll
    for (int n = 0; n < kMostParts; ++n) {
      const float factor = n < count ? fast_exp2(weights[n].x - all.highest) : 0.0F;
      all.sums = {fmaf(factor, sums[n].x, all.sums.x), fmaf(factor, sums[n].y, all.sums.y)};
      all.total = fmaf(factor, weights[n].y, all.total);
    }
    return all;
  }

  template <int kMostParts>
  __device__ void finish(int count, const Fit& of_values) const {
    for_each_query([&](int query) {
      const Merged all = merged<kMostParts>(query, count);
      write(query, {fmaf(__fdividef(all.sums.x, all.total), of_values.scales.x, of_values.centres.x),
                    fmaf(__fdividef(all.sums.y, all.total), of_values.scales.y, of_values.centres.y)});
    });
  }

  __device__ void write(int query, float2 values) const {
    const int at = (place_.first_head + query) * kSize + col();
    const uint32_t pair = Fast::pair(values.x, values.y);
    if (phase_.post != nullptr) post(phase_.post + 2 * (place_.row * op_.key_heads * op_.group * kSize + at), pair);
    *reinterpret_cast<uint32_t*>(static_cast<uint16_t*>(phase_.out) + place_.row * phase_.out_stride + at) = pair;
  }

  /// Posts this block's sums. The first block gets those of all in place of its warps', and empties their mailbox
  /// again.
  __device__ bool exchange_parts(const Workspace& workspace) const {
    uint8_t* box = workspace.parts + (blockIdx.x - place_.split) * op_.part_bytes();
    for_each_query([&](int query) {
      const Merged block = merged<kWorkerWarps>(query, kWorkerWarps);
      Part<kSize>& part = reinterpret_cast<Part<kSize>*>(box)[place_.split * place_.queries + query];
      post(&part.sums[col()], uint2{__float_as_uint(block.sums.x), __float_as_uint(block.sums.y)});
      if (col() == 0) post(&part.highest, uint4{__float_as_uint(block.highest), __float_as_uint(block.total), 0, 0});
    });
    if (place_.split > 0) return false;
    const int bytes = place_.splits * place_.queries * sizeof(Part<kSize>);
    sync_workers();
    receive_words<8>(parts_, box, bytes);
    sync_workers();
    make_empty(box, bytes, threadIdx.x, kWorkers);
    return true;
  }

  const Phase& phase_;
  const AttentionPhase& op_;
  const Place& place_;
  Query* turned_;
  Part<kSize>* parts_;
};

template <class Pages, int kSize>
__device__ __forceinline__ void run_attention(const Phase& phase, int rows, const Workspace& workspace, Place& place,
                                              uint8_t* memory, Gate& gate) {
#pragma unroll 1
  for (int index = blockIdx.x; index < phase.attention.items(rows); index += gridDim.x) {
    if (!phase.attention.same_places) place = Place::find(phase.attention, rows, index);
    Attender<Pages, kSize>(phase, place, memory).run(workspace, gate);
  }
}

}  // namespace octavo::cuda::persistent
