#pragma once

// How a warp attends from a single row.
//
// It takes a page at a time, straight into registers, for up to eight query heads of one key head. It multiplies with
// the keys as rows, so that the few queries fill the narrow side of the product.

#include <numeric>

#include "backend/cuda/attention/page_formats.cuh"
#include "backend/cuda/fragments.cuh"

namespace octavo::cuda {

constexpr int kQueriesInWarp = 8;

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

/// The pages of one key head that a row sees.
struct HeadPages {
  const int32_t* numbers;  ///< of the row's sequence
  const uint8_t* first;    ///< the head's place in page 0
  int64_t page_bytes;
  int begin;  ///< the first key
  int position;

  __device__ int last_page() const { return position / kPageSize; }
  __device__ int32_t number_of(int page) const { return numbers[min(page, last_page())]; }
};

/// Every `stride`th of those pages, from the `index`th.
struct PageSteps {
  int page;
  int stride;
  int32_t first_number;
  int32_t next_number;

  __device__ static PageSteps of(const HeadPages& pages, int index, int stride) {
    const int page = pages.begin / kPageSize + index;
    return {page, stride, pages.number_of(page), pages.number_of(page + stride)};
  }
};

template <class Pages, int kSize>
class PageWalk {
 public:
  using Queries = uint4[kSize / kChunk];  ///< at the columns of Keys::col

  __device__ PageWalk(const HeadPages& pages, const PageSteps& steps)
      : pages_(pages),
        stride_(steps.stride),
        page_(steps.page),
        first_number_(steps.first_number),
        next_number_(steps.next_number) {}

  __device__ void load_first() {
    keys_.load(bytes_of(first_number_), seen_in(page_));
    values_.load(bytes_of(first_number_), seen_in(page_));
  }

  /// After `load_first`. `scale` takes a score to powers of two, and the cap applies before it.
  __device__ void attend(const Queries& q, float scale, float cap, WarpSums<Pages, kSize>& mixed) {
    // Each half of a page is asked for again as soon as its registers are free.
#pragma unroll 1
    for (; page_ <= pages_.last_page(); page_ += stride_) {
      const uint8_t* next = bytes_of(next_number_);
      next_number_ = pages_.number_of(page_ + 2 * stride_);
      float scores[4];
      keys_.score(q, scores);
      keys_.load(next, seen_in(page_ + stride_));
      if (cap > 0) {
        for (float& score : scores) score = soft_capped(score, cap);
      }
      for (int i = 0; i < 4; ++i) scores[i] = seen_in(page_).has(fragment_row(i / 2)) ? scores[i] * scale : -INFINITY;
      mixed.weigh(scores);
      values_.mix(transpose_8x8(Pages::pair(scores[0], scores[1])), transpose_8x8(Pages::pair(scores[2], scores[3])),
                  mixed.sums);
      values_.load(next, seen_in(page_ + stride_));
    }
  }

 private:
  __device__ const uint8_t* bytes_of(int32_t number) const { return pages_.first + number * pages_.page_bytes; }
  __device__ Seen seen_in(int page) const {
    return {pages_.begin - page * int{kPageSize}, pages_.position + 1 - page * int{kPageSize}};
  }

  HeadPages pages_;
  int stride_;
  int page_;
  int32_t first_number_;
  int32_t next_number_;
  Keys<Pages, kSize> keys_;
  Values<Pages, kSize> values_;
};

}  // namespace octavo::cuda
