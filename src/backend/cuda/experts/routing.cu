// Routing and its gradient. A thread runs the router's arithmetic for one token.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"
#include "ops/router.h"

namespace octavo::cuda {
namespace {

__global__ void route(const __grid_constant__ RouteTokens op) {
  if (global_thread() < op.logits.rows) route_token(op, global_thread());
}

__global__ void route_backward(const __grid_constant__ RouteBackward op) {
  const int64_t token = global_thread();
  if (token < op.out.rows)
    route_token_backward(op, token, [&](int64_t expert, float grad) { store_one(op.out, token, expert, grad); });
}

__global__ void add_loads(const Tensor counts, const Tensor loads) {
  const int64_t expert = global_thread();
  if (expert < loads.cols) element<float>(loads, expert) += static_cast<float>(element<int32_t>(counts, expert));
}

__global__ void balance_bias(const __grid_constant__ BalanceBias op) {
  if (global_thread() < op.bias.cols) balance_expert(op, global_thread());
}

/// A thread's run of the choices, in a block that sorts out those of one expert.
struct Share {
  int64_t first;
  int64_t end;
  int32_t earlier = 0;  ///< the expert's choices in the runs before this one
  int32_t all = 0;      ///< and in all runs

  /// Every thread of the block must make one.
  __device__ Share(const Tensor& experts, int32_t expert) {
    __shared__ int32_t by_thread[kThreads];
    const int64_t length = ceil_div(experts.cols, kThreads);
    first = threadIdx.x * length;
    end = min(first + length, experts.cols);
    int32_t own = 0;
    for (int64_t choice = first; choice < end; ++choice) own += element<int32_t>(experts, choice) == expert ? 1 : 0;
    by_thread[threadIdx.x] = own;
    __syncthreads();
    for (unsigned thread = 0; thread < kThreads; ++thread) {
      if (thread == threadIdx.x) earlier = all;
      all += by_thread[thread];
    }
  }
};

/// A block for each expert.
__global__ void count_choices(const __grid_constant__ Routing routing) {
  const Share share(routing.experts, static_cast<int32_t>(blockIdx.x));
  if (threadIdx.x == 0) element<int32_t>(routing.counts, blockIdx.x) = share.all;
}

/// A block for each expert. The last one also tends what belongs to none.
__global__ void place_choices(const __grid_constant__ Routing routing) {
  const auto expert = static_cast<int32_t>(blockIdx.x);
  const Share share(routing.experts, expert);
  const bool is_last = expert + 1 == routing.rule.experts;
  int64_t start = 0;
  for (int32_t other = 0; other < expert; ++other)
    start += round_up(element<int32_t>(routing.counts, other), routing.unit);
  const int64_t end = start + round_up(share.all, routing.unit);
  if (threadIdx.x == 0) {
    element<int32_t>(routing.offsets, expert) = static_cast<int32_t>(start);
    if (is_last) element<int32_t>(routing.offsets, expert + 1) = static_cast<int32_t>(end);
  }
  auto slot = static_cast<int32_t>(start + share.earlier);
  for (int64_t choice = share.first; choice < share.end; ++choice) {
    const int32_t chosen = element<int32_t>(routing.experts, choice);
    if (chosen < 0 && is_last) element<int32_t>(routing.slots, choice) = -1;
    if (chosen != expert) continue;
    element<int32_t>(routing.choices, slot) = static_cast<int32_t>(choice);
    element<int32_t>(routing.slots, choice) = slot++;
  }
  const int64_t last_empty = is_last ? routing.choices.cols : end;
  for (int64_t empty = start + share.all + threadIdx.x; empty < last_empty; empty += kThreads)
    element<int32_t>(routing.choices, empty) = -1;
}

/// A warp for each choice. One that has none sums nothing, so that every lane reaches the shuffles.
__global__ void choice_grads(const __grid_constant__ ChoiceGrads op) {
  const int64_t choice = global_warp();
  const int32_t slot = choice < op.out.cols ? element<int32_t>(op.routing.slots, choice) : -1;
  const int64_t cols = slot >= 0 ? op.grad.cols : 0;
  const float scale = op.x_scale != nullptr ? op.x_scale->inverse : 1;
  const auto x_at = [&](int64_t col) {
    if (op.x_scale == nullptr) return load_one(op.x, slot, col);
    return __half2float(__nv_cvt_fp8_to_halfraw(*address<uint8_t>(op.x, slot, col), __NV_E4M3)) * scale;
  };
  float total = 0;
  for (int64_t col = lane(); col < cols; col += kWarp)
    total += activate(op.kind, x_at(col)).value * x_at(cols + col) * load_one(op.grad, slot, col);
  total = warp_sum(total);
  if (lane() == 0 && choice < op.out.cols) element<float>(op.out, choice) = total;
}

}  // namespace

void execute(const RouteTokens& op, const Queue& queue) { launch(queue, route, blocks_for(op.logits.rows), op); }

void execute(const SortByExpert& op, const Queue& queue) {
  const auto experts = static_cast<unsigned>(op.routing.rule.experts);
  launch(queue, count_choices, experts, op.routing);
  launch(queue, place_choices, experts, op.routing);
}

void execute(const ChoiceGrads& op, const Queue& queue) {
  launch(queue, choice_grads, blocks_for(op.out.cols, kWarps), op);
}

void execute(const RouteBackward& op, const Queue& queue) {
  launch(queue, route_backward, blocks_for(op.out.rows), op);
  if (op.loads) launch(queue, add_loads, blocks_for(op.loads.cols), op.routing.counts, op.loads);
}

void execute(const BalanceBias& op, const Queue& queue) { launch(queue, balance_bias, blocks_for(op.bias.cols), op); }

}  // namespace octavo::cuda
