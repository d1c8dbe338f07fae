// Routing and its gradient. A warp runs the router's arithmetic for one token.

#include "backend/cuda/access.cuh"
#include "backend/cuda/codes.cuh"
#include "backend/cuda/launch.cuh"
#include "ops/router.h"

namespace octavo::cuda {
namespace {

struct WholeWarp {
  static constexpr int kSize = kWarp;

  __device__ static int member() { return lane(); }
  __device__ static float largest(float own) {
    // Whole numbers have an instruction for it. This keeps the order, and is its own inverse.
    const auto in_order = [](int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; };
    return __int_as_float(in_order(__reduce_max_sync(kAllLanes, in_order(__float_as_int(own)))));
  }
  __device__ static int32_t least(int32_t own) { return __reduce_min_sync(kAllLanes, own); }
  template <class Number>
  __device__ static Number sum(Number own) {
    return warp_reduce(own, [](Number a, Number b) { return a + b; });
  }
};

__global__ void route(const __grid_constant__ RouteTokens op) {
  follow_earlier_kernel();
  if (global_warp() < op.logits.rows) route_token<WholeWarp>(op, global_warp());
}

__global__ void route_backward(const __grid_constant__ RouteBackward op) {
  const int64_t token = global_warp();
  if (token >= op.out.rows) return;
  route_token_backward<WholeWarp>(op, token,
                                  [&](int64_t expert, float grad) { store_one(op.out, token, expert, grad); });
}

__global__ void add_loads(const Tensor counts, const Tensor loads) {
  const int64_t expert = global_thread();
  if (expert < loads.cols) element<float>(loads, expert) += static_cast<float>(element<int32_t>(counts, expert));
}

__global__ void balance_bias(const __grid_constant__ BalanceBias op) {
  if (global_thread() < op.bias.cols) balance_expert(op, global_thread());
}

/// Of the gates or the values, which start at `first`.
template <class Access>
__device__ Pack load_input(const ChoiceGrads& op, int32_t slot, int64_t first, int64_t col) {
  if (op.x_scale == nullptr) return Access::unpack(Access::load(op.x, slot, first + col));
  const uint8_t* codes = address<uint8_t>(op.x, slot, first + col);
  if constexpr (Access::kFast) return decode(*reinterpret_cast<const uint2*>(codes), op.x_scale->inverse);
  uint32_t words[2] = {};
  for (int i = 0; i < kPack; ++i) words[i / 4] |= col + i < op.grad.cols ? codes[i] << i % 4 * 8 : 0;
  return decode({words[0], words[1]}, op.x_scale->inverse);
}

/// A warp for each choice. One that has none sums nothing, so that every lane reaches the shuffles.
template <class Access>
__global__ void choice_grads(const __grid_constant__ ChoiceGrads op) {
  const int64_t choice = global_warp();
  const int32_t slot = choice < op.out.cols ? element<int32_t>(op.routing.slots, choice) : -1;
  const int64_t cols = slot >= 0 ? op.grad.cols : 0;
  float total = 0;
#pragma unroll 3
  for (int64_t col = lane() * kPack; col < cols; col += kWarp * kPack) {
    const Pack gates = load_input<Access>(op, slot, 0, col);
    const Pack values = load_input<Access>(op, slot, cols, col);
    const Pack grads = Access::unpack(Access::load(op.grad, slot, col));
#pragma unroll
    for (int i = 0; i < kPack; ++i)
      total += Access::kFast || col + i < cols ? activate(op.kind, gates[i]).value * values[i] * grads[i] : 0.0F;
  }
  total = warp_sum(total);
  if (lane() == 0 && choice < op.out.cols) element<float>(op.out, choice) = total;
}

}  // namespace

void execute(const RouteTokens& op, const Queue& queue) {
  launch_as(queue, {.blocks = blocks_for(op.logits.rows, kWarps), .follows = true}, route, op);
}

void execute(const ChoiceGrads& op, const Queue& queue) {
  const bool fast = op.grad.cols % kPack == 0 && Fast::suits({op.grad, op.x_scale != nullptr ? Tensor{} : op.x});
  launch(queue, fast ? choice_grads<Fast> : choice_grads<General>, blocks_for(op.out.cols, kWarps), op);
}

void execute(const RouteBackward& op, const Queue& queue) {
  launch(queue, route_backward, blocks_for(op.out.rows, kWarps), op);
  if (op.loads) launch(queue, add_loads, blocks_for(op.loads.cols), op.routing.counts, op.loads);
}

void execute(const BalanceBias& op, const Queue& queue) { launch(queue, balance_bias, blocks_for(op.bias.cols), op); }

}  // namespace octavo::cuda
