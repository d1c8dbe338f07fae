#pragma once

// A block of a backward kernel holds 128 keys and values, and meets every 64 queries that see them, in all the heads
// that share them. Two warp groups each sum the gradients of 64 keys and values in registers. A third multiplies out
// the queries' gradients, adds them up in memory, and loads. docs/kernels.md explains the order of the work.

#include "backend/cuda/hopper/attention/query_gradients.cuh"

namespace octavo::cuda::attention {

/// Which of a tile's queries see which of a warp group's keys.
struct Sight {
  int lead;    ///< how far the first query is past the first key
  int absent;  ///< the keys that lie before the document

  __device__ bool sees_none() const { return lead < 0 || absent >= kQueries; }

  template <class Score>
  __device__ void hide(Score (&scores)[32], Score hidden) const {
    if (lead > 0 && absent <= 0) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = group_thread() / kWarp * 16 + lane() / 4 + 8 * half;
      const int first_query = key < absent ? kQueries : key - lead - lane() % 4 * 2;
#pragma unroll
      for (int n = 0; n < 16; ++n) {
        if (n / 2 * 8 + n % 2 < first_query) scores[n / 2 * 4 + 2 * half + n % 2] = hidden;
      }
    }
  }
};

/// Takes the slopes from the keys' warp groups to the third.
template <int kStages>
class SlopeWriter {
 public:
  __device__ explicit SlopeWriter(Signals<kStages>& signals) : signals_(signals) {}

  __device__ int take_slot() {
    signals_.slopes_read[ring_.slot].wait(ring_.round - 1);
    has_slopes_ = true;
    return ring_.slot;
  }

  /// Passes on the slopes of the queries before. The fence is slow, so it should run beside the next product.
  __device__ void hand_over() {
    if (!has_slopes_) return;
    publish_shared();
    hand_over_published();
  }

  __device__ void hand_over_published() {
    if (!has_slopes_) return;
    has_slopes_ = false;
    signals_.slopes_written[ring_.slot].arrive_as_warp();
    ring_.advance();
  }

 private:
  Signals<kStages>& signals_;
  Ring<kSlopeSlots> ring_;
  bool has_slopes_ = false;
};

/// The gradients of one warp group's keys and values.
template <int kSize>
struct KeySums {
  float k[kSize / 2] = {};
  float v[kSize / 2] = {};

  /// `factors` are for the keys and the values.
  __device__ void store(const Task& task, const Route& route, int top, float2 factors) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = top + group_thread() / kWarp * 16 + lane() / 4 + 8 * half;
      const bool is_live = route.document.has(row);
      store_row<kSize>(k, half, factors.x, address<uint16_t>(task.k_grad, row, route.key_head * kSize), is_live);
      store_row<kSize>(v, half, factors.y, address<uint16_t>(task.v_grad, row, route.key_head * kSize), is_live);
    }
  }
};

/// If `Block::kLeavesProducts`, a meeting's last product runs on into the next.
template <class Block>
__device__ void sum_key_gradients(const typename Block::Problem& problem, Block& block, const Route& route, int half) {
  SlopeWriter<Block::kStages> writer(block.signals);
  Ring<Block::kStages> stage;
  for (int leg = 0, stop = 0; leg < route.legs(); ++leg) {
    const int own_tile = 2 * route.key_tile(leg) + half;
    const int top = route.document.top + own_tile * kQueries;
    KeySums<Block::kSize> sums;
    block.signals.keys_loaded.wait(leg);
    const typename Block::Keys keys(problem, block, route.key_head, half);
    for (const int end = stop + route.stops(leg); stop < end; ++stop) {
      const Sight sight{(route.query_tile<Block::kPostponed>(stop) - own_tile) * kQueries, route.document.begin - top};
#pragma unroll 1
      for (int head = 0; head < problem.task.group; ++head, stage.advance()) {
        block.signals.loaded[stage.slot].wait(stage.round);
        if (sight.sees_none()) {
          if constexpr (Block::kLeavesProducts) wait_for_products<0>();
          writer.hand_over();
          block.write_slopes(writer.take_slot(), {});
        } else {
          keys.meet(stage.slot, sight, writer, sums);
        }
      }
    }
    if constexpr (Block::kLeavesProducts) {
      wait_for_products<0>();
      pin(sums.k);
      pin(sums.v);
    }
    writer.hand_over();
    sums.store(problem.task, route, top, problem.key_factors(route.key_head));
  }
}

template <class Block>
__global__ void __launch_bounds__(3 * kGroup, 1)
    attention_gradients(const __grid_constant__ typename Block::Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t swizzled_memory[];
  auto& block = *reinterpret_cast<Block*>(swizzled_memory);
  const DocumentTiles& tiles = problem.task.tiles;
  if (tiles.is_spare(blockIdx.x)) return;
  if (threadIdx.x == 0) block.signals.start();
  __syncthreads();
  const int group = warp_group();
  if (group < 2) {
    take_registers<216>();
    sum_key_gradients(problem, at_hand(block), tiles.route(blockIdx.x), group);
  } else {
    give_up_registers<72>();
    QueryGradients<Block>(problem, block, tiles.route(blockIdx.x)).run();
  }
}

inline Task task_of(const CausalAttentionBackward& op, const DocumentTiles& tiles) {
  const Heads& heads = op.forward.heads;
  return {tiles, op.k_grad, op.v_grad, static_cast<int>(heads.queries), static_cast<int>(heads.queries / heads.keys)};
}

template <class Block>
void launch_gradients(const typename Block::Problem& problem, const Queue& queue) {
  launch_as(queue,
            {.blocks = static_cast<unsigned>(problem.task.tiles.blocks()),
             .threads = 3 * kGroup,
             .shared_bytes = sizeof(Block)},
            attention_gradients<Block>, problem);
}

}  // namespace octavo::cuda::attention
