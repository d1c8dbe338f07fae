#pragma once

#include "backend/cuda/hopper/attention/query_sums.cuh"

namespace octavo::cuda::attention {

/// The third warp group of a backward kernel. Its first warp loads. `Block` is the kernel's shared memory, and knows
/// the format of the operands in it.
template <class Block>
class QueryGradients {
 public:
  using Problem = typename Block::Problem;

  __device__ QueryGradients(const Problem& problem, Block& block, const Route& route)
      : problem_(problem), block_(block), route_(route) {}

  __device__ void run() {
    const float factor = problem_.query_factor(route_.key_head);
    for (int leg = 0, stop = 0; leg < route_.legs(); ++leg) {
      sync_group();  // all its warps are done with the earlier keys, and the other groups were before
      if (is_loader() && is_elected()) block_.load_keys(problem_, route_, leg);
#pragma unroll 1
      for (int ahead = 0; leg == 0 && ahead < Block::kStages; ++ahead) load_queries();
      block_.signals.keys_loaded.wait(leg);
      for (const int end = stop + route_.stops(leg); stop < end; ++stop) {
#pragma unroll 1
        for (int head = 0; head < problem_.task.group; ++head) add_gradients(place_of(stop, head), factor);
      }
    }
    send_staged();
    wait_for_additions<0>();
  }

 private:
  __device__ bool is_loader() const { return warp_ == 0; }

  __device__ QueryPlace place_of(int stop, int head_in_group) const {
    const int tile = route_.query_tile<Block::kPostponed>(stop);
    const int head = route_.key_head * problem_.task.group + head_in_group;
    return {route_.document.top + tile * kQueries, head,
            (route_.document.first_tile + tile) * problem_.task.heads + head};
  }

  __device__ void load_queries() {
    if (!is_loader() || next_stop_ == route_.all_stops()) return;
    const QueryPlace place = place_of(next_stop_, next_head_);
    if (is_elected()) block_.load_queries(problem_, place, next_stage_.slot);
    __syncwarp();
    next_stage_.advance();
    if (++next_head_ < problem_.task.group) return;
    next_head_ = 0;
    ++next_stop_;
  }

  __device__ void add_gradients(const QueryPlace& place, float factor) {
    constexpr int kPanels = Block::kSize / kPanelCols;
    block_.signals.slopes_written[slopes_.slot].wait(slopes_.round);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      float sums[32];
      begin_products();
      block_.multiply_slopes(sums, slopes_.slot, panel);
      commit_products();
      if (panel == 0) load_queries();  // into the stage that both groups have just left
      send_staged();
      wait_for_products<0>();
      pin(sums);
      if (panel == kPanels - 1) block_.signals.slopes_read[slopes_.slot].arrive_as_warp();
      wait_for_additions<1>();
      __syncwarp();
      target_ = problem_.sums.stage(block_.outgoing[outgoing_ ^= 1][warp_], sums, factor, place, panel, warp_);
      has_staged_ = true;
    }
    slopes_.advance();
  }

  /// Its fence is slow, so it runs beside the next product.
  __device__ void send_staged() const {
    if (!has_staged_) return;
    publish_shared();
    __syncwarp();
    if (is_elected()) problem_.sums.send(block_.outgoing[outgoing_][warp_], target_);
    __syncwarp();
  }

  const Problem& problem_;
  Block& block_;
  Route route_;
  int warp_ = warp_index() % kWarpsInGroup;
  int outgoing_ = 0;
  bool has_staged_ = false;
  typename Block::Sums::Target target_{};
  Ring<kSlopeSlots> slopes_;
  Ring<Block::kStages> next_stage_;
  int next_stop_ = 0;
  int next_head_ = 0;
};

}  // namespace octavo::cuda::attention
