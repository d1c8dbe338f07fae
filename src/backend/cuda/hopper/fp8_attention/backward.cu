// The operands and products of attention's backward kernel in 8 bits.
//
// The weights and their slopes are E5M2, whose range holds the smallest weight of a long row. Each carries its query's
// gradient's scale, as a share of the largest, so that all tiles add to the same sums.

#include "backend/cuda/hopper/attention/key_gradients.cuh"
#include "backend/cuda/hopper/fp8_attention/fp8_attention.h"
#include "backend/cuda/hopper/fp8_attention/operands.cuh"
#include "backend/cuda/hopper/fp8_attention/products.cuh"
#include "backend/cuda/hopper/fp8_attention/weights.cuh"

namespace octavo::cuda {
namespace {

using namespace attention;

constexpr int kTopWeight = 15;  ///< a weight of 1 on the largest gradient is 2 to this power

template <int kHeadSize>
struct Fp8Block {
  static constexpr int kSize = kHeadSize;
  static constexpr int kStages = kSize == 128 ? 4 : 6;
  /// The tensor cores drop terms below 2⁻¹³ of a sum, so the large weights by the diagonal come last.
  static constexpr int kPostponed = 8;
  static constexpr bool kLeavesProducts = true;
  using Sums = SumsInPlace<kSize>;
  using Held = uint32_t[2][4];
  class Keys;

  struct Problem {
    Sums sums;
    Task task;
    BackwardOperands<kSize> operands;
    int key_heads;
    float scale;

    __device__ float query_factor(int key_head) const {
      return __fdividef(slope_factor(key_head), operands.scales[key_head].k);
    }
    __device__ float2 key_factors(int key_head) const {
      return {__fdividef(slope_factor(key_head), operands.scales[key_head].q), weight_factor(key_head)};
    }
    /// From the product of a weight's code and a gradient's code to their values.
    __device__ float weight_factor(int key_head) const {
      return operands.scales[key_head].largest_grad * (1 / (kUsualCode * (1 << kTopWeight)));
    }
    __device__ float slope_factor(int key_head) const {
      return __fdividef(weight_factor(key_head) * scale, kSlopeShrink * operands.scales[key_head].v);
    }
  };

  Slot<BackwardKeys<kSize>> keys;
  Slot<BackwardQueries<kSize>> queries[kStages];
  Codes<kQueries, kKeys> slopes[kSlopeSlots];
  typename Sums::Staged outgoing[2][kWarpsInGroup];
  Signals<kStages> signals;

  __device__ void load_keys(const Problem& problem, const Route& route, int leg) {
    const int tile = route.document.first_tile / 2 + route.key_tile(leg);
    keys.load(problem.operands.keys + (tile * problem.key_heads + route.key_head), signals.keys_loaded);
  }

  __device__ void load_queries(const Problem& problem, const QueryPlace& place, int slot) {
    queries[slot].load(problem.operands.queries + place.index, signals.loaded[slot]);
  }

  /// Only pairs of bytes can be transposed on their way, so a pair is one query's slopes for a lane's two keys.
  __device__ void write_slopes(int slot, const Held& codes) {
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      const auto& [a, b, c, d] = codes[step];
      store_transposed(
          &slopes[slot].unit(step * kWarp + lane(), threadIdx.x / kWarp),
          {__byte_perm(a, b, 0x5140), __byte_perm(a, b, 0x7362), __byte_perm(c, d, 0x5140), __byte_perm(c, d, 0x7362)});
    }
  }

  /// sums = slopes · keys
  __device__ void multiply_slopes(float (&sums)[32], int slot, int panel) const {
    const Operand a = slopes[slot].operand();
    const Operand b = keys.operands.k_transposed[0].operand().plus(panel * sizeof(Transposed<kPanelCols>));
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      multiply_e5m2(sums, a.plus(step * kStepBytes),
                    b.plus(step / 2 * sizeof(Transposed<kSize>) + step % 2 * kStepBytes), step > 0);
    }
  }
};

/// One warp group's 64 keys and values.
template <int kHeadSize>
class Fp8Block<kHeadSize>::Keys {
 public:
  __device__ Keys(const Problem& problem, Fp8Block& block, int key_head, int half)
      : block_(block),
        half_(half),
        scale_(block.keys.operands.scales[half]),
        lift_(kTopWeight - __log2f(problem.operands.scales[key_head].largest_grad)) {}

  /// The product for the keys' gradients is still running when it returns.
  __device__ void meet(int slot, const Sight& sight, SlopeWriter<kStages>& writer, KeySums<kSize>& sums) const {
    const BackwardQueries<kSize>& queries = block_.queries[slot].operands;
    int products[32];
    uint32_t pulls[16];
    start_products(queries, products, pulls);
    // Reads of shared memory queue behind those of the products, so they start well before their use.
    const WeightBits bits{scale_ * queries.scale * kBitsEach};
    float4 log_sums[4];
#pragma unroll
    for (int square = 0; square < 4; ++square) log_sums[square] = own_four(queries.log_sums, square);
    publish_shared();
    const float base = bits.offset((lift_ + kExponentBias - kRipple) * kBitsEach);
    wait_for_products<1>();
    writer.hand_over_published();
    pin(products);
    sight.hide(products, kHidden);

    __half2 weights[16];
    Held weight_codes;
    round_each(log_sums, weight_codes, [&](int n, const float4& four, bool is_second) {
      const auto weigh = [&](int i, float log_sum) {
        return bits.of(products[i], fmaf(log_sum, -kBitsEach * WeightBits::kUnit, base));
      };
      return weights[n] = as_pair(__byte_perm(weigh(2 * n, is_second ? four.z : four.x),
                                              weigh(2 * n + 1, is_second ? four.w : four.y), 0x5410));
    });
    uint2 mean_pulls[4];
#pragma unroll
    for (int square = 0; square < 4; ++square)
      mean_pulls[square] = reinterpret_cast<const uint2*>(queries.pulls)[4 * square + lane() % 4];
    start_sum(sums.v, weight_codes, queries.grad_transposed);
    wait_for_products<1>();
    pin(pulls);

    Held slope_codes;
    round_each(mean_pulls, slope_codes, [&](int n, const uint2& four, bool is_second) {
      const __half2 mean = as_pair(is_second ? four.y : four.x);
      return __hmul2(weights[n], __hfma2(as_pair(pulls[n]), __float2half2_rn(kSlopeShrink), __hneg2(mean)));
    });
    start_sum(sums.k, slope_codes, queries.q_transposed);
    block_.write_slopes(writer.take_slot(), slope_codes);
    wait_for_products<1>();
  }

 private:
  // The weights are FP16 at first.
  static constexpr float kBitsEach = 1024;  ///< for each power of two
  static constexpr int kExponentBias = 15;

  __device__ static __half2 as_pair(uint32_t bits) { return reinterpret_cast<const __half2&>(bits); }

  /// Of the keys with the queries, and of the values with the output's gradient.
  __device__ void start_products(const BackwardQueries<kSize>& queries, int (&products)[32],
                                 uint32_t (&pulls)[16]) const {
    const Operand k = block_.keys.operands.k[half_].operand();
    begin_products();
#pragma unroll
    for (int bytes = 0; bytes < kSize; bytes += kStepBytes)
      multiply_int8(products, k.plus(bytes), queries.q.operand().plus(bytes), bytes > 0);
    commit_products();
    const Operand v = block_.keys.operands.v[half_].operand();
#pragma unroll
    for (int bytes = 0; bytes < kSize; bytes += kStepBytes)
      multiply_e4m3(pulls, v.plus(bytes), queries.grad.operand().plus(bytes), bytes > 0);
    commit_products();
  }

  /// Rounds `make(n, four, is_second)` for each of a lane's pairs of sums. `four` has the values of its queries among
  /// 16, and the pair is for the first or the second two.
  template <class Four, class Make>
  __device__ static void round_each(const Four (&fours)[4], Held& codes, Make make) {
#pragma unroll
    for (int square = 0; square < 4; ++square) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const __half2 first = make(4 * square + half, fours[square], false);
        const __half2 second = make(4 * square + half + 2, fours[square], true);
        codes[square / 2][square % 2 * 2 + half] = round_to_e5m2(first, second);
      }
    }
  }

  __device__ static void start_sum(float (&sums)[kSize / 2], const Held& codes, const Transposed<kSize>& queries) {
    begin_products();
#pragma unroll
    for (int step = 0; step < 2; ++step)
      multiply_held(sums, codes[step], queries.operand().plus(step * kStepBytes), true);
    commit_products();
  }

  Fp8Block& block_;
  int half_;
  float scale_;
  float lift_;  ///< in base 2
};

template <int kSize>
void run(const CausalAttentionBackward& op, const Queue& queue) {
  const Heads& heads = op.forward.heads;
  const DocumentTiles tiles = DocumentTiles::plan(op.forward, Padding::after, queue);
  const BackwardOperands<kSize> operands = quantize<kSize>(op, tiles, queue);
  if (queue.scratch.dry()) return;
  launch_gradients<Fp8Block<kSize>>({SumsInPlace<kSize>::of(op.q_grad), task_of(op, tiles), operands,
                                     static_cast<int>(heads.keys), heads.softmax_scale()},
                                    queue);
}

}  // namespace

void run_fp8_attention(const CausalAttentionBackward& op, const Queue& queue) {
  op.forward.heads.size == 64 ? run<64>(op, queue) : run<128>(op, queue);
}

}  // namespace octavo::cuda
