// Attention's forward pass in 8 bits. A block stays on its multiprocessor, and takes one tile of 128 queries after
// another. Two warp groups each meet 64 of them with 128 keys at a time, from the diagonal back, and a third loads.
//
// Each tile's weights are scaled by their own highest, and its product with the values starts from zero. E4M3's range
// and the 14 bits of the tensor cores' sums would otherwise lose the many small weights of a long row.

#include "backend/cuda/fragments.cuh"
#include "backend/cuda/hopper/attention/attention.h"
#include "backend/cuda/hopper/fp8_attention/fp8_attention.h"
#include "backend/cuda/hopper/fp8_attention/operands.cuh"
#include "backend/cuda/hopper/fp8_attention/products.cuh"
#include "backend/cuda/hopper/fp8_attention/weights.cuh"

namespace octavo::cuda {
namespace {

using namespace attention;

constexpr int kStages = 5;
/// A tile's highest weight, and its code in E4M3. The ripple is at its mean there.
constexpr float kTopWeight = 448;
constexpr int kTopCode = 126;
/// A tile's highest score may pass the level of the sums by this much, in base 2, before they are scaled anew.
constexpr float kSlack = 32;

template <int kSize>
struct Problem {
  ForwardOperands<kSize> operands;
  Tensor out;
  float* log_sums;
  int length;
  int tiles;  ///< of 128 rows, in a document
  int heads;
  int key_heads;
  int pairs;  ///< of tiles, in all documents and heads
};

template <int kSize>
struct Shared {
  Slot<ForwardQueries<kSize>> queries[2];
  Slot<ForwardKeys<kSize>> keys[kStages];
  Barrier queries_loaded[2];
  Barrier queries_used[2];
  Barrier keys_loaded[kStages];
  Barrier keys_used[kStages];
};

struct QueryTile {
  int document;
  int head;
  int tile;
};

/// A late tile and the matching early one, so that all pairs are equally long.
template <int kSize, class Step>
__device__ void for_each_tile(const Problem<kSize>& problem, Step step) {
  const int pairs_each = (problem.tiles + 1) / 2;
#pragma unroll 1
  for (int leg = 2 * blockIdx.x; leg < 2 * problem.pairs; leg += leg % 2 == 0 ? 1 : 2 * gridDim.x - 1) {
    const int early = leg / 2 % pairs_each;
    const int late = problem.tiles - 1 - early;
    const int head = leg / 2 / pairs_each;
    if (leg % 2 == 0 || early != late)
      step(QueryTile{head / problem.heads, head % problem.heads, leg % 2 == 0 ? late : early});
  }
}

template <int kSize>
__device__ void load_tiles(const Problem<kSize>& problem, Shared<kSize>& shared) {
  Ring<2> queries;
  Ring<kStages> keys;
  for_each_tile(problem, [&](const QueryTile& own) {
    const int tile = own.document * problem.tiles + own.tile;
    shared.queries_used[queries.slot].wait(queries.round - 1);
    shared.queries[queries.slot].load(problem.operands.queries + (tile * problem.heads + own.head),
                                      shared.queries_loaded[queries.slot]);
    queries.advance();
    int index = tile * problem.key_heads + own.head / (problem.heads / problem.key_heads);
#pragma unroll 1
    for (int left = own.tile; left >= 0; --left, index -= problem.key_heads, keys.advance()) {
      shared.keys_used[keys.slot].wait(keys.round - 1);
      shared.keys[keys.slot].load(problem.operands.keys + index, shared.keys_loaded[keys.slot]);
    }
  });
}

/// A warp group's 64 queries. A lane has two of them.
template <int kSize>
class Queries {
 public:
  __device__ Queries(const Problem<kSize>& problem, Shared<kSize>& shared, int group)
      : problem_(problem), shared_(shared), group_(group) {}

  __device__ void attend(const QueryTile& own) {
    shared_.queries_loaded[queries_.slot].wait(queries_.round);
    const float scale = shared_.queries[queries_.slot].operands.scales[group_];
#pragma unroll
    for (float& sum : sums_) sum = 0;
    float tops[2];
    {
      int products[kScores];
      uint32_t weights[kScores / 2];
      const int slot = start_scores(products);
      wait_for_products<0>();
      pin(products);
      hide_future(products);
      weigh(products, scale, slot, weights, tops);
      levels_[0] = tops[0];
      levels_[1] = tops[1];
      hold(weights, tops, slot);
    }
#pragma unroll 1
    for (int left = own.tile; left > 0; --left) {
      int products[kScores];
      uint32_t weights[kScores / 2];
      float mixed[kMixed];
      const int slot = start_scores(products);
      start_mixing(mixed);
      wait_for_products<1>();
      pin(products);
      weigh(products, scale, slot, weights, tops);
      pin(weights);
      // This wait is over. Its loop keeps ptxas from waiting for the second product before it weighs the first.
      shared_.queries_loaded[queries_.slot].wait(queries_.round);
      finish_mixing(mixed);
      hold(weights, tops, slot);
    }
    shared_.queries_used[queries_.slot].arrive_as_warp();
    queries_.advance();
    float mixed[kMixed];
    start_mixing(mixed);
    finish_mixing(mixed);
    store(own);
  }

 private:
  static constexpr int kScores = kKeys / 2;
  static constexpr int kMixed = (kSize + kRowsOfOnes) / 2;

  /// Among the 128.
  __device__ static int query(int half) { return threadIdx.x / kWarp * 16 + fragment_row(half); }

  /// With the next keys, whose slot it returns.
  __device__ int start_scores(int (&products)[kScores]) {
    const int slot = uniform(keys_.slot);
    shared_.keys_loaded[slot].wait(keys_.round);
    keys_.advance();
    const Operand q = shared_.queries[uniform(queries_.slot)].operands.q[group_].operand();
    const Operand k = shared_.keys[slot].operands.k[0].operand();
    begin_products();
#pragma unroll
    for (int bytes = 0; bytes < kSize; bytes += kStepBytes)
      multiply_int8(products, q.plus(bytes), k.plus(bytes), bytes > 0);
    commit_products();
    return slot;
  }

  __device__ static void hide_future(int (&products)[kScores]) {
    const int last_key = query(0) - lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      if (i / 4 * 8 + i % 2 - i / 2 % 2 * 8 > last_key) products[i] = kHidden;
    }
  }

  /// Leaves two codes in each word of `weights`.
  __device__ void weigh(const int (&products)[kScores], float scale, int slot, uint32_t (&weights)[kScores / 2],
                        float (&tops)[2]) const {
    const float2 key_scales = *reinterpret_cast<const float2*>(shared_.keys[slot].operands.scales);
    const float factors[] = {scale * key_scales.x, scale * key_scales.y};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto top_of = [&](int part) {
        const int* own = products + part * kScores / 2 + 2 * half;
        int top = max(own[0], own[1]);
#pragma unroll
        for (int i = 4; i < kScores / 2; i += 4) top = __vimax3_s32(top, own[i], own[i + 1]);
        return static_cast<float>(top) * factors[part];
      };
      // The zero is NaN if a scale is.
      tops[half] = row_max(fmaxf(top_of(0), top_of(1))) + 0 * (factors[0] + factors[1]);
    }
    // A code is the second byte of the bits, and eight codes span a power of two.
    constexpr float kBitsEach = 8 << 8;
#pragma unroll
    for (int n = 0; n < kScores / 2; ++n) {
      const WeightBits bits{factors[4 * n / kScores] * kBitsEach};
      const float offset = bits.offset(fmaf(tops[n % 2], -kBitsEach, (kTopCode + 0.5F) * 256));
      weights[n] = __byte_perm(bits.of(products[2 * n], offset), bits.of(products[2 * n + 1], offset), 0x51);
    }
  }

  __device__ void hold(const uint32_t (&weights)[kScores / 2], const float (&tops)[2], int slot) {
#pragma unroll
    for (int n = 0; n < kScores / 4; ++n)
      held_[n / 4][n % 4] = __byte_perm(weights[2 * n - n % 2], weights[2 * n - n % 2 + 2], 0x5410);
    held_slot_ = slot;
    if (__any_sync(kAllLanes, fmaxf(tops[0] - levels_[0], tops[1] - levels_[1]) > kSlack)) raise_levels(tops);
#pragma unroll
    for (int half = 0; half < 2; ++half) held_factors_[half] = fast_exp2(tops[half] - levels_[half]);
  }

  __device__ void raise_levels(const float (&tops)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float level = fmaxf(levels_[half], tops[half]);
      const float shrink = fast_exp2(levels_[half] - level);
      levels_[half] = level;
#pragma unroll
      for (int n = 0; n <= kSize / 4; ++n) sums_[n / 2 * 4 + 2 * half + n % 2] *= shrink;
    }
  }

  __device__ void start_mixing(float (&mixed)[kMixed]) const {
    const auto& values = shared_.keys[uniform(held_slot_)].operands.v;
    const Operand v = values[0].operand();
    begin_products();
#pragma unroll
    for (int step = 0; step < 4; ++step)
      multiply_held(mixed, held_[step], v.plus(step / 2 * sizeof(values[0]) + step % 2 * kStepBytes), step > 0);
    commit_products();
  }

  __device__ void finish_mixing(float (&mixed)[kMixed]) {
    wait_for_products<0>();
    pin(mixed);
    shared_.keys_used[held_slot_].arrive_as_warp();
#pragma unroll
    for (int i = 0; i < kMixed; ++i) sums_[i] = fmaf(mixed[i], held_factors_[i / 2 % 2], sums_[i]);
  }

  __device__ void store(const QueryTile& own) const {
    const float v_scale = problem_.operands.scales[own.head / (problem_.heads / problem_.key_heads)].v;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = own.tile * kKeys + query(half);
      const bool is_live = token < problem_.length;
      const float total = sums_[kSize / 2 + 2 * half];
      store_row<kSize>(sums_, half, __fdividef(1, total) * __fdividef(1, v_scale),
                       address<uint16_t>(problem_.out, own.document * problem_.length + token, own.head * kSize),
                       is_live);
      if (is_live && lane() % 4 == 0) {
        problem_.log_sums[(own.document * problem_.heads + own.head) * problem_.length + token] =
            (levels_[half] + __log2f(total * (1 / kTopWeight))) * (1 / kLog2E);
      }
    }
  }

  const Problem<kSize>& problem_;
  Shared<kSize>& shared_;
  int group_;
  Ring<2> queries_;
  Ring<kStages> keys_;
  uint32_t held_[kScores / 16][4];  ///< the weights that are still to be mixed
  float held_factors_[2];           ///< from them to the sums
  int held_slot_;
  float levels_[2];  ///< the score that has a weight of 1 in the sums
  float sums_[kMixed];
};

template <int kSize>
__global__ void __launch_bounds__(3 * kGroup, 1) attend_in_fp8(const __grid_constant__ Problem<kSize> problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared<kSize>*>(swizzled_memory);
  if (threadIdx.x == 0) {
    for (Barrier& loaded : shared.queries_loaded) loaded.start(1);
    for (Barrier& loaded : shared.keys_loaded) loaded.start(1);
    for (Barrier& used : shared.queries_used) used.start(2 * kWarpsInGroup);
    for (Barrier& used : shared.keys_used) used.start(2 * kWarpsInGroup);
  }
  __syncthreads();
  const int group = warp_group();
  if (group < 2) {
    take_registers<240>();
    Queries<kSize> queries(problem, at_hand(shared), group);
    for_each_tile(problem, [&](const QueryTile& own) { queries.attend(own); });
  } else {
    give_up_registers<24>();
    if (warp_index() == 2 * kWarpsInGroup && is_elected()) load_tiles(problem, shared);
  }
}

template <int kSize>
void run(const CausalAttention& op, const Queue& queue) {
  const auto tiles = static_cast<int>(ceil_div(op.documents.longest, kKeys));
  const Problem<kSize> problem{quantize<kSize>(op, DocumentTiles::plan(op, Padding::after, queue), queue),
                               op.out,
                               op.log_sums.as<float>(),
                               static_cast<int>(op.documents.longest),
                               tiles,
                               static_cast<int>(op.heads.queries),
                               static_cast<int>(op.heads.keys),
                               static_cast<int>((tiles + 1) / 2 * op.heads.queries * op.documents.count)};
  launch_as(queue,
            {.blocks = static_cast<unsigned>(std::min(problem.pairs, queue.gpu.multiprocessors)),
             .threads = 3 * kGroup,
             .shared_bytes = sizeof(Shared<kSize>)},
            attend_in_fp8<kSize>, problem);
}

}  // namespace

bool suits_fp8_attention(const CausalAttention& op, const Queue& queue) {
  return op.fp8 && op.documents.starts == nullptr && op.documents.longest >= kKeys && suits_hopper_tiles(op, queue);
}

void run_fp8_attention(const CausalAttention& op, const Queue& queue) {
  op.heads.size == 64 ? run<64>(op, queue) : run<128>(op, queue);
}

}  // namespace octavo::cuda
