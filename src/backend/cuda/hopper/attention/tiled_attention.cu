// A block holds 128 rows of one head, and streams the rows that they meet past them, 64 at a time and from the last.
// Two warp groups each sum the results of 64 held rows, and a warp of a third loads.
//
// A head of 256 fills a group's registers with one result. So the output and each gradient take a pass of their own:
//
//   result           held      streamed   weights
//   output           q         k, v       the softmax
//   values' grads    k         q, grad    the softmax
//   queries' grads   grad, q   v, k       its slopes
//   keys' grads      v, k      grad, q    its slopes
//
// Each held tile is multiplied with its like among the streamed ones, and the weights then mix the second of those.

#include <cfloat>

#include "backend/cuda/attention/band.cuh"
#include "backend/cuda/fragments.cuh"
#include "backend/cuda/grid.cuh"
#include "backend/cuda/hopper/attention/tiled_attention.h"
#include "backend/cuda/hopper/tile_map.h"
#include "backend/cuda/hopper/wgmma.cuh"

namespace octavo::cuda {
namespace {

constexpr int kTileRows = 64;
constexpr int kBlockRows = 2 * kTileRows;
constexpr int kPanelCols = kSwizzleBytes / 2;
constexpr int kPanelBytes = kTileRows * kSwizzleBytes;
/// Weights may pass 1 by this power of two before the sums are scaled anew.
constexpr float kSlack = 6;

enum class Result : uint8_t { output, value_grads, query_grads, key_grads };

template <Result kResult, int kHeadSize>
struct Pass {
  static constexpr int kSize = kHeadSize;
  static constexpr bool kForward = kResult == Result::output;
  static constexpr bool kHoldsKeys = kResult == Result::value_grads || kResult == Result::key_grads;
  static constexpr bool kSlopes = kResult == Result::query_grads || kResult == Result::key_grads;
};

struct Problem {
  CUtensorMap held[2];
  CUtensorMap streamed[2];
  Band band;
  Tensor result;
  const float* pulls;  ///< each row's output times its gradient, laid out like the log sums

  /// A query's log sum in base 2, and its pull.
  __device__ float2 statistics(int row, int head) const {
    const int64_t place = band.place(max(row, 0), head);
    return {element<float>(band.op.log_sums, place) * kLog2E, pulls[place]};
  }
};

template <class P>
struct Shared {
  using Tile = uint8_t[P::kSize / kPanelCols][kPanelBytes];
  static constexpr int kHeld = P::kSlopes ? 2 : 1;
  static constexpr int kSlots = std::min<int>(6, (224 << 10) / sizeof(Tile) - 2 * kHeld);
  static constexpr int kStatistics = 4;  ///< they outlast their slot by one step

  Tile held[kHeld][2];
  Tile streamed[kSlots];
  float2 statistics[kStatistics][kTileRows];  ///< of streamed queries
  Barrier held_loaded;
  Barrier filled[kSlots];
  Barrier used[kSlots];
};

struct Range {
  int begin;
  int end;
};

/// The rows that any of these meets.
template <class P>
__device__ Range range_of(const Band& band, int top, int rows) {
  if (P::kHoldsKeys) return {top, min(band.reaches[top + rows - 1].query_end, band.live_rows())};
  return {band.reaches[top].first_key, min(top + rows, band.live_rows())};
}

/// Calls `step(first_row, head)` for each streamed tile. None passes the last document, beyond which may be NaN.
template <class P, class Step>
__device__ void for_each_tile(const Band& band, int top, Step step) {
  const Range range = range_of<P>(band, top, kBlockRows);
  const int first_head = P::kHoldsKeys ? blockIdx.x * band.group() : blockIdx.x / band.group();
  const int end_head = first_head + (P::kHoldsKeys ? band.group() : 1);
#pragma unroll 1
  for (int end = range.end; end > range.begin; end -= kTileRows) {
#pragma unroll 1
    for (int head = first_head; head < end_head; ++head) step(end - kTileRows, head);
  }
}

template <class P>
__device__ void load_tiles(const Problem& problem, Shared<P>& shared, int top) {
  const auto load = [](typename Shared<P>::Tile& to, const CUtensorMap& from, int row, int head, Barrier& done) {
#pragma unroll
    for (int panel = 0; panel < P::kSize / kPanelCols; ++panel)
      load_tile(to[panel], from, row, head * P::kSize + panel * kPanelCols, done);
  };
  if (is_elected()) {
    shared.held_loaded.expect(sizeof(shared.held));
#pragma unroll
    for (int n = 0; n < 2 * Shared<P>::kHeld; ++n)
      load(shared.held[n / 2][n % 2], problem.held[n / 2], top + n % 2 * kTileRows, blockIdx.x, shared.held_loaded);
  }
  Ring<Shared<P>::kSlots> ring;
  Ring<Shared<P>::kStatistics> steps;
  for_each_tile<P>(problem.band, top, [&](int first_row, int head) {
    float2 statistics[2];
    if constexpr (P::kHoldsKeys) {
      for (int n = 0; n < 2; ++n) statistics[n] = problem.statistics(first_row + n * kWarp + lane(), head);
    }
#pragma unroll
    for (int which = 0; which < 2; ++which, ring.advance()) {
      shared.used[ring.slot].wait(ring.round - 1);
      if (P::kHoldsKeys && which == 0) {
        for (int n = 0; n < 2; ++n) shared.statistics[steps.slot][n * kWarp + lane()] = statistics[n];
      }
      __syncwarp();
      if (!is_elected()) continue;
      shared.filled[ring.slot].expect(sizeof(shared.streamed[0]));
      load(shared.streamed[ring.slot], problem.streamed[which], first_row, head, shared.filled[ring.slot]);
    }
    steps.advance();
  });
}

/// A warp group's 64 held rows. A lane has two of them.
template <class P>
class HeldRows {
 public:
  __device__ HeldRows(const Problem& problem, Shared<P>& shared, int group, int top)
      : problem_(problem), shared_(shared), group_(group), top_(top) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Range range = range_of<P>(problem.band, row(half), 1);
      first_seen_[half] = range.begin - lane() % 4 * 2;
      seen_[half] = max(range.end - range.begin, 0);
      if constexpr (!P::kHoldsKeys)
        statistics_[half] = P::kForward ? float2{-FLT_MAX, 0} : problem.statistics(row(half), blockIdx.x);
    }
  }

  __device__ void run() {
    const Range own = range_of<P>(problem_.band, top_ + group_ * kTileRows, kTileRows);
    shared_.held_loaded.wait(0);
    for_each_tile<P>(problem_.band, top_, [&](int first_row, int /*head*/) {
      first_row<own.end && first_row + kTileRows> own.begin ? meet(first_row) : skip();
      steps_.advance();
    });
    store();
  }

 private:
  static constexpr int kPartCols = std::min(P::kSize, 2 * kPanelCols);
  static constexpr int kParts = P::kSize / kPartCols;
  static constexpr int kScores = kTileRows / 2;

  __device__ int row(int half) const { return top_ + threadIdx.x / kWarp * 16 + fragment_row(half); }

  __device__ int take_slot() {
    const int slot = ring_.slot;
    shared_.filled[slot].wait(ring_.round);
    ring_.advance();
    return slot;
  }

  __device__ void skip() {
    for (int which = 0; which < 2; ++which) shared_.used[take_slot()].arrive_as_warp();
  }

  __device__ void start_product(float (&out)[kScores], int held, int slot) const {
    const Operand a = Operand::at(shared_.held[held][group_]);
    const Operand b = Operand::at(shared_.streamed[slot]);
    begin_products();
#pragma unroll
    for (int step = 0; step < P::kSize / 16; ++step) {
      const int bytes = step / 4 * kPanelBytes + step % 4 * 32;
      multiply<Depth::along>(out, a.plus(bytes), b.plus(bytes), step > 0);
    }
    commit_products();
  }

  __device__ void meet(int first_row) {
    float scores[kScores];
    float pulls[kScores];
    const int first = take_slot();
    int second = 0;
    start_product(P::kSlopes ? pulls : scores, 0, first);
    if constexpr (P::kSlopes) {
      wait_for_products<0>();
      shared_.used[first].arrive_as_warp();
      start_product(scores, 1, second = take_slot());
    }
    wait_for_products<0>();
    if constexpr (P::kSlopes) pin(pulls);
    pin(scores);
    if constexpr (!P::kSlopes) shared_.used[first].arrive_as_warp();

    problem_.band.op.cap > 0 ? weigh<true>(scores, pulls, first_row) : weigh<false>(scores, pulls, first_row);
    uint32_t weights[kTileRows / 16][4];
#pragma unroll
    for (int i = 0; i < kScores / 2; ++i) weights[i / 4][i % 4] = Fast::pair(scores[2 * i], scores[2 * i + 1]);
    if constexpr (!P::kSlopes) second = take_slot();
    mix(weights, second);
  }

  __device__ void mix(const uint32_t (&weights)[kTileRows / 16][4], int slot) {
    const Operand values = Operand::at(shared_.streamed[slot], kPanelBytes);
    for (auto& part : sums_) pin(part);
    begin_products();
#pragma unroll
    for (int n = 0; n < kTileRows / 16 * kParts; ++n) {
      const int bytes = n % kParts * 2 * kPanelBytes + n / kParts * 16 * kSwizzleBytes;
      multiply<Depth::across>(sums_[n % kParts], weights[n / kParts], values.plus(bytes), true);
    }
    commit_products();
    wait_for_products<0>();
    for (auto& part : sums_) pin(part);
    shared_.used[slot].arrive_as_warp();
  }

  __device__ void hide_unseen(float (&values)[kScores], int first_row, float hidden) const {
    const auto sees = [&](int half, int col) {
      return static_cast<uint32_t>(first_row + col - first_seen_[half]) < seen_[half];
    };
    constexpr int kLast = kTileRows - 7;  // of a lane's columns
    if (__all_sync(kAllLanes, sees(0, 0) && sees(0, kLast) && sees(1, 0) && sees(1, kLast))) return;
#pragma unroll
    for (int i = 0; i < kScores; ++i) values[i] = sees(i / 2 % 2, i / 4 * 8 + i % 2) ? values[i] : hidden;
  }

  /// Replaces the scores with the weights.
  template <bool kCapped>
  __device__ void weigh(float (&scores)[kScores], const float (&pulls)[kScores], int first_row) {
    const Band& band = problem_.band;
    const float factor = (kCapped ? band.op.cap : band.scale) * kLog2E;
    if constexpr (kCapped) {
      const float inner = __fdividef(band.scale, band.op.cap);
#pragma unroll
      for (float& score : scores) asm("tanh.approx.f32 %0, %1;" : "=f"(score) : "f"(score * inner));
    }
    if constexpr (P::kForward) {
      hide_unseen(scores, first_row, -INFINITY);
      continue_softmax(scores, factor);
    } else {
      repeat_softmax<kCapped>(scores, pulls, factor);
      hide_unseen(scores, first_row, 0);
    }
  }

  template <bool kCapped>
  __device__ void repeat_softmax(float (&scores)[kScores], const float (&pulls)[kScores], float factor) const {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const float2 query =
          P::kHoldsKeys ? shared_.statistics[steps_.slot][i / 4 * 8 + lane() % 4 * 2 + i % 2] : statistics_[i / 2 % 2];
      float weight = fast_exp2(fmaf(scores[i], factor, -query.x));
      if constexpr (P::kSlopes) weight *= pulls[i] - query.y;
      if constexpr (P::kSlopes && kCapped) weight *= 1 - scores[i] * scores[i];
      scores[i] = weight;
    }
  }

  __device__ void continue_softmax(float (&scores)[kScores], float factor) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto score = [&](int n) -> float& { return scores[n / 2 * 4 + 2 * half + n % 2]; };
      auto& [highest, total] = statistics_[half];
      float top = score(0);
#pragma unroll
      for (int n = 1; n < kScores / 2; ++n) top = fmaxf(top, score(n));
      top = row_max(top) * factor;
      if (__any_sync(kAllLanes, top > highest + kSlack)) {
        const float shrink = fast_exp2(fminf(highest - top, 0));
        highest = fmaxf(highest, top);
        total *= shrink;
#pragma unroll
        for (int n = 0; n < P::kSize / 4; ++n) sum(half, n) *= shrink;
      }
#pragma unroll
      for (int n = 0; n < kScores / 2; ++n) total += score(n) = fast_exp2(fmaf(score(n), factor, -highest));
    }
  }

  /// The `n`th of a lane's sums in one of its rows.
  __device__ float& sum(int half, int n) {
    return sums_[n / (kPartCols / 4)][n % (kPartCols / 4) / 2 * 4 + 2 * half + n % 2];
  }

  __device__ void store() {
    const Band& band = problem_.band;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = P::kForward ? row_sum(statistics_[half].y) : 0;
      if (row(half) >= problem_.result.rows) continue;
      float factor = P::kSlopes ? band.scale : 1;
      if constexpr (P::kForward) {
        factor = total == 0 ? 0 : 1 / total;
        element<float>(band.op.log_sums, band.place(row(half), blockIdx.x)) =
            total == 0 ? 0 : (statistics_[half].x + __log2f(total)) / kLog2E;
      }
      uint16_t* first = address<uint16_t>(problem_.result, row(half), blockIdx.x * P::kSize + lane() % 4 * 2);
#pragma unroll
      for (int n = 0; n < P::kSize / 4; n += 2)
        *reinterpret_cast<uint32_t*>(first + 4 * n) = Fast::pair(sum(half, n) * factor, sum(half, n + 1) * factor);
    }
  }

  const Problem& problem_;
  Shared<P>& shared_;
  int group_;
  int top_;  ///< of the block
  Ring<Shared<P>::kSlots> ring_;
  Ring<Shared<P>::kStatistics> steps_;
  int first_seen_[2];  ///< less the lane's first column
  uint32_t seen_[2];
  float2 statistics_[2];  ///< of held queries; in the forward pass, their highest score and their total so far
  float sums_[kParts][kPartCols / 2] = {};
};

template <class P>
__global__ void __launch_bounds__(3 * kGroup, 1) attend_in_tiles(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared<P>*>(swizzled_memory);
  const auto blocks = static_cast<unsigned>(ceil_div(problem.result.rows, kBlockRows));
  if (block_y() >= blocks) return;
  // Within a document, the blocks with the most work start first.
  const int top = static_cast<int>(P::kHoldsKeys ? block_y() : blocks - 1 - block_y()) * kBlockRows;
  if (threadIdx.x == 0) {
    shared.held_loaded.start(1);
    for (Barrier& filled : shared.filled) filled.start(1);
    for (Barrier& used : shared.used) used.start(2 * kWarpsInGroup);
  }
  __syncthreads();
  const int group = warp_group();
  if (group < 2) {
    take_registers<232>();
    HeldRows<P>(problem, shared, group, top).run();
  } else {
    give_up_registers<40>();
    if (warp_index() == 2 * kWarpsInGroup) load_tiles<P>(problem, shared, top);
  }
}

/// A warp takes one head of one row.
__global__ void find_pulls(const __grid_constant__ CausalAttentionBackward op, float* pulls) {
  const Heads& heads = op.forward.heads;
  const int64_t row = global_warp() / heads.queries;
  if (row >= op.grad.rows) return;
  float pull = 0;
  if (lane() * kPack < heads.size) {
    const int64_t col = global_warp() % heads.queries * heads.size + lane() * kPack;
    const Pack out = Fast::unpack(Fast::load(op.forward.out, row, col));
    const Pack grad = Fast::unpack(Fast::load(op.grad, row, col));
    for (int i = 0; i < kPack; ++i) pull += out[i] * grad[i];
  }
  pull = warp_sum(pull);
  if (lane() == 0) pulls[global_warp()] = pull;
}

struct Operands {
  Tensor held[2];  ///< the second counts only for slopes
  Tensor streamed[2];
  Tensor result;
};

template <Result kResult>
void run_pass(const Band& band, const Operands& operands, const float* pulls, const Queue& queue) {
  if (queue.scratch.dry()) return;
  const auto map = [](const Tensor& tensor) { return tile_map(tensor, kTileRows); };
  const Problem problem{{map(operands.held[0]), map(operands.held[1])},
                        {map(operands.streamed[0]), map(operands.streamed[1])},
                        band,
                        operands.result,
                        pulls};
  const int64_t size = band.op.heads.size;
  const auto run = [&]<int kSize>() {
    using P = Pass<kResult, kSize>;
    launch_as(queue,
              {.blocks = folded_grid(static_cast<unsigned>(operands.result.cols / size),
                                     blocks_for(operands.result.rows, kBlockRows)),
               .threads = 3 * kGroup,
               .shared_bytes = sizeof(Shared<P>)},
              attend_in_tiles<P>, problem);
  };
  size == 64    ? run.template operator()<64>()
  : size == 128 ? run.template operator()<128>()
                : run.template operator()<256>();
}

}  // namespace

bool suits_tiled_attention(const CausalAttention& op, const Queue& queue) {
  return queue.gpu.hopper && !queue.gpu.plain_attention && Fast::suits({op.q, op.k, op.v, op.out}) &&
         (op.heads.size == 64 || op.heads.size == 128 || op.heads.size == 256);
}

void run_tiled_attention(const CausalAttention& op, const Queue& queue) {
  run_pass<Result::output>(band_of(op, kBlockRows, queue), {{op.q, op.q}, {op.k, op.v}, op.out}, nullptr, queue);
}

void run_tiled_attention(const CausalAttentionBackward& op, const Queue& queue) {
  const CausalAttention& forward = op.forward;
  const Band band = band_of(forward, kBlockRows, queue);
  const int64_t heads = forward.q.rows * forward.heads.queries;
  auto* pulls = queue.scratch.vector(DType::f32, heads).as<float>();
  launch(queue, find_pulls, blocks_for(heads, kWarps), op, pulls);
  run_pass<Result::query_grads>(band, {{op.grad, forward.q}, {forward.v, forward.k}, op.q_grad}, pulls, queue);
  run_pass<Result::key_grads>(band, {{forward.v, forward.k}, {op.grad, forward.q}, op.k_grad}, pulls, queue);
  run_pass<Result::value_grads>(band, {{forward.k, forward.k}, {forward.q, op.grad}, op.v_grad}, pulls, queue);
}

}  // namespace octavo::cuda
