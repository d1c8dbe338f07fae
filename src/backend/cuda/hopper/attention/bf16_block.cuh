#pragma once

// The operands and products of attention's backward kernel in BF16.

#include "backend/cuda/hopper/attention/key_gradients.cuh"

namespace octavo::cuda::attention {

template <int kHeadSize, template <int> class SumsOf>
struct Bf16Block {
  static constexpr int kSize = kHeadSize;
  static constexpr int kStages = kSize == 128 ? 3 : 6;
  static constexpr int kPostponed = 0;
  static constexpr bool kLeavesProducts = false;
  static constexpr int kPanels = kSize / kPanelCols;
  static constexpr int kKeyPanel = kKeys * kSwizzleBytes;
  static constexpr int kQueryPanel = kQueries * kSwizzleBytes;
  static constexpr int kStepAcross = 16 * kSwizzleBytes;  ///< one product's depth, across the rows
  using Sums = SumsOf<kSize>;
  using Squares = uint32_t[4][4];
  class Keys;

  struct Problem {
    CUtensorMap q;
    CUtensorMap k;
    CUtensorMap v;
    CUtensorMap grad;
    Sums sums;
    Task task;
    const QueryStatistics* statistics;
    float scale;

    __device__ float query_factor(int /*key_head*/) const { return scale; }
    __device__ float2 key_factors(int /*key_head*/) const { return {scale, 1}; }
  };

  uint8_t k[kPanels][kKeyPanel];
  uint8_t v[kPanels][kKeyPanel];
  uint8_t q[kStages][kPanels][kQueryPanel];
  uint8_t grad[kStages][kPanels][kQueryPanel];
  uint8_t slopes[kSlopeSlots][kKeyPanel];  ///< [keys, queries]
  typename Sums::Staged outgoing[2][kWarpsInGroup];
  QueryStatistics statistics[kStages];
  Signals<kStages> signals;

  __device__ void load_keys(const Problem& problem, const Route& route, int leg) {
    const int row = route.document.top + route.key_tile(leg) * kKeys;
    signals.keys_loaded.expect(sizeof(k) + sizeof(v));
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int col = route.key_head * kSize + panel * kPanelCols;
      load_tile(k[panel], problem.k, row, col, signals.keys_loaded);
      load_tile(v[panel], problem.v, row, col, signals.keys_loaded);
    }
  }

  __device__ void load_queries(const Problem& problem, const QueryPlace& place, int slot) {
    Barrier& loaded = signals.loaded[slot];
    loaded.expect(sizeof(q[0]) + sizeof(grad[0]) + sizeof(QueryStatistics));
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int col = place.head * kSize + panel * kPanelCols;
      load_tile(q[slot][panel], problem.q, place.top, col, loaded);
      load_tile(grad[slot][panel], problem.grad, place.top, col, loaded);
    }
    load_bytes(&statistics[slot], problem.statistics + place.index, sizeof(QueryStatistics), loaded);
  }

  /// What a lane names when its warp moves 16 columns of a swizzled panel.
  __device__ static uint8_t* half_row_in(uint8_t* panel, int square) {
    const int row = threadIdx.x / kWarp * 16 + lane() % 16;
    return panel + row * kSwizzleBytes + ((2 * square + lane() / 16) ^ (lane() % 8)) * sizeof(uint4);
  }

  __device__ void write_slopes(int slot, const Squares& pairs) {
#pragma unroll
    for (int square = 0; square < 4; ++square) store_square(half_row_in(slopes[slot], square), pairs[square]);
  }

  /// sums = slopesᵀ · keys
  __device__ void multiply_slopes(float (&sums)[32], int slot, int panel) const {
    const Operand a = Operand::at(slopes[slot]);
    const Operand b = Operand::at(k[panel]);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
      multiply<Depth::across>(sums, a.plus(step * kStepAcross), b.plus(step * kStepAcross), step > 0);
  }
};

/// One warp group's 64 keys and values.
template <int kHeadSize, template <int> class SumsOf>
class Bf16Block<kHeadSize, SumsOf>::Keys {
 public:
  __device__ Keys(const Problem& problem, Bf16Block& block, int /*key_head*/, int half)
      : problem_(problem), block_(block), half_(half) {
    if constexpr (kHoldsKeys) {
#pragma unroll
      for (int square = 0; square < 4; ++square) {
        load_square(half_row_in(block.k[0], square), held_k_[square]);
        load_square(half_row_in(block.v[0], square), held_v_[square]);
      }
    }
  }

  __device__ void meet(int slot, const Sight& sight, SlopeWriter<kStages>& writer, KeySums<kSize>& sums) const {
    const QueryStatistics& statistics = block_.statistics[slot];
    float shares[32];
    float slopes[32];
    Squares share_pairs;
    Squares slope_pairs;
    start_product(shares, held_k_, block_.k[0], block_.q[slot][0]);
    if constexpr (kHoldsBoth) start_product(slopes, held_v_, block_.v[0], block_.grad[slot][0]);
    const LaneValues log_sums = LaneValues::of(statistics.log_sums);
    writer.hand_over();
    wait_for_products<kHoldsBoth ? 1 : 0>();
    pin(shares);
    sight.hide(shares, -INFINITY);
    const float factor = problem_.scale * kLog2E;
    round_each(log_sums, share_pairs,
               [&](int i, float log_sum) { return shares[i] = fast_exp2(fmaf(shares[i], factor, -log_sum)); });

    if constexpr (!kHoldsBoth) start_product(slopes, held_v_, block_.v[0], block_.grad[slot][0]);
    start_sum(sums.v, share_pairs, block_.grad[slot][0]);
    LaneValues pulls;
    if constexpr (kHoldsBoth) pulls = LaneValues::of(statistics.pulls);
    wait_for_products<1>();
    if constexpr (!kHoldsBoth) pulls = LaneValues::of(statistics.pulls);
    pin(slopes);
    round_each(pulls, slope_pairs, [&](int i, float pull) {
      return (kHoldsBoth ? shares[i] : half_of(share_pairs[i / 8][i / 2 % 4], i % 2)) * (slopes[i] - pull);
    });
    start_sum(sums.k, slope_pairs, block_.q[slot][0]);
    block_.write_slopes(writer.take_slot(), slope_pairs);
    wait_for_products<0>();
    pin(sums.k);
    pin(sums.v);
  }

 private:
  /// Reading them from shared memory for every product would take all of its bandwidth.
  static constexpr bool kHoldsKeys = kSize == 64;
  /// Wide heads leave no registers for the shares and the slopes in FP32 at once.
  static constexpr bool kHoldsBoth = kSize == 64;

  /// Those of a lane's queries.
  struct LaneValues {
    float4 fours[4];

    __device__ static LaneValues of(const float (&values)[kQueries]) {
      return {{own_four(values, 0), own_four(values, 1), own_four(values, 2), own_four(values, 3)}};
    }
  };

  /// out = keys · queriesᵀ
  __device__ void start_product(float (&out)[32], const Squares& held, const uint8_t* keys,
                                const uint8_t* queries) const {
    const Operand a = Operand::at(keys + half_ * kQueryPanel);
    const Operand b = Operand::at(queries);
    begin_products();
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      const Operand part = b.plus(step / 4 * kQueryPanel + step % 4 * kStepBytes);
      if constexpr (kHoldsKeys) {
        multiply<Depth::along>(out, held[step], part, step > 0);
      } else {
        multiply<Depth::along>(out, a.plus(step / 4 * kKeyPanel + step % 4 * kStepBytes), part, step > 0);
      }
    }
    commit_products();
  }

  /// sums += weights · queries
  __device__ static void start_sum(float (&sums)[kSize / 2], const Squares& weights, const uint8_t* queries) {
    const Operand b = Operand::at(queries, kQueryPanel);
    begin_products();
#pragma unroll
    for (int step = 0; step < 4; ++step) multiply<Depth::across>(sums, weights[step], b.plus(step * kStepAcross), true);
    commit_products();
  }

  /// Rounds `make(i, value)` for each of a lane's sums, where `value` is that of its query.
  template <class Make>
  __device__ static void round_each(const LaneValues& values, Squares& pairs, Make make) {
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      const float4 four = values.fours[square];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int i = 8 * square + 2 * pair;
        pairs[square][pair] = Fast::pair(make(i, pair < 2 ? four.x : four.z), make(i + 1, pair < 2 ? four.y : four.w));
      }
    }
  }

  const Problem& problem_;
  Bf16Block& block_;
  int half_;
  Squares held_k_;
  Squares held_v_;
};

}  // namespace octavo::cuda::attention
