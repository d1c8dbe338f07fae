// A block takes one value head of one sequence from its projections to its gated output. It reads the state once, and
// writes it once for each slot that is to keep it.

#include "backend/cuda/delta_net/chunks.cuh"
#include "backend/cuda/delta_net/head_state.cuh"

namespace octavo::cuda {
namespace {

constexpr int kOwnChannels = ceil_div(3 * kWidestHead, kThreads);

/// As the unfused ops round it between them.
__device__ float rounded_to(DType dtype, float value) {
  return dtype == DType::f32 ? value : __bfloat162float(__float2bfloat16_rn(value));
}

/// One of a head's channels. With fewer than the most taps, the oldest are zero.
struct HeadChannel {
  int own;
  int64_t channel;  ///< negative past the head's last
  float weights[kMostTaps];
  float inputs[kMostTaps];

  __device__ void start(const DeltaNetStep& op, const DeltaShape& shape, int64_t head, int index, const float* slot) {
    own = index;
    channel = own < shape.head_channels() ? shape.channel_of(head, own) : -1;
    const float* filter = op.filters.of(shape, max(channel, int64_t{0}));
#pragma unroll
    for (int tap = 0; tap < kMostTaps; ++tap) {
      const int64_t real = channel >= 0 ? tap - (kMostTaps - shape.taps) : -1;
      weights[tap] = real >= 0 ? filter[real] : 0;
      inputs[tap] = real >= 1 && slot != nullptr ? slot[place_of(shape, real)] : 0;
    }
  }

  __device__ int64_t place_of(const DeltaShape& shape, int64_t tap) const {
    return shape.history_offset() + (tap - 1) * shape.head_channels() + own;
  }

  __device__ void advance(const DeltaNetStep& op, const DeltaShape& shape, int64_t row, SharedToken& token) {
    if (channel < 0) return;
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < kMostTaps; ++tap) {
      inputs[tap] = tap + 1 < kMostTaps ? inputs[(tap + 1) % kMostTaps] : load_one(op.x, row, channel);
      sum += weights[tap] * inputs[tap];
    }
    token.set(shape, own, rounded_to(op.x.dtype, silu(sum).value));
  }

  __device__ void keep(const DeltaShape& shape, float* slot) const {
#pragma unroll
    for (int tap = 1; tap < kMostTaps; ++tap) {
      const int64_t real = tap - (kMostTaps - shape.taps);
      if (channel >= 0 && real >= 1) slot[place_of(shape, real)] = inputs[tap];
    }
  }
};

__device__ Strip gated_norm(const DeltaNetStep& op, const DeltaShape& shape, int64_t row, int64_t head, Strip values) {
#pragma unroll
  for (int i = 0; i < kOwnValues; ++i) values.at[i] = rounded_to(op.x.dtype, values.at[i]);
  values.scale(1 / sqrtf(warp_sum(values.dot(values)) / static_cast<float>(shape.value_size) + op.norm.epsilon));
#pragma unroll
  for (int i = 0; i < kOwnValues; ++i) {
    if (threadIdx.x >= kWarp || own_value(i) >= shape.value_size) continue;
    const float gate = load_one(op.x, row, shape.channels() + head * shape.value_size + own_value(i));
    values.at[i] *= (load_one(op.norm.gain, 0, own_value(i)) + op.norm.gain_offset) * silu(gate).value;
  }
  return values;
}

/// With the sizes of the published models. As constants they spare a register for each address.
__host__ __device__ DeltaShape usual_shape(const DeltaShape& shape) {
  return {shape.key_heads, shape.value_heads, kWidestHead, kWidestHead, kMostTaps};
}

template <bool kIsUsual>
__global__ void __launch_bounds__(kThreads, kIsUsual ? 2 : 1) step_heads(const __grid_constant__ DeltaNetStep op) {
  __shared__ SharedToken token;
  const DeltaShape shape = kIsUsual ? usual_shape(op.shape) : op.shape;
  const int64_t head = blockIdx.y;
  int64_t row = blockIdx.x;
  const int32_t from = op.cache.move(row).from;
  if (from == StateMove::kPadding) store_head(op.out, row, head * shape.value_size, shape.value_size, {});
  if (from == StateMove::kPadding || from == StateMove::kGoesOn) return;

  const float* slot = from >= 0 ? op.cache.head(shape, from, head) : nullptr;
  HeadState state;
  state.load(shape, slot);
  HeadChannel channels[kOwnChannels];
#pragma unroll
  for (int c = 0; c < kOwnChannels; ++c) channels[c].start(op, shape, head, c * kThreads + threadIdx.x, slot);
  token.clear();
  do {
#pragma unroll
    for (int c = 0; c < kOwnChannels; ++c) channels[c].advance(op, shape, row, token);
    __syncthreads();
    const Strip mixed = state.advance(token, {shape, op.decay, op.gates, row, head, token});
    store_head(op.out, row, head * shape.value_size, shape.value_size, gated_norm(op, shape, row, head, mixed));
    if (const int32_t to = op.cache.move(row).to; to >= 0) {
      state.store(shape, op.cache.head(shape, to, head));
#pragma unroll
      for (int c = 0; c < kOwnChannels; ++c) channels[c].keep(shape, op.cache.head(shape, to, head));
    }
  } while (goes_on_after(op.cache, row++, op.x.rows));
}

}  // namespace

void execute(const DeltaNetStep& op, const Queue& queue) {
  launch(queue, op.shape == usual_shape(op.shape) ? step_heads<true> : step_heads<false>,
         {static_cast<unsigned>(op.x.rows), static_cast<unsigned>(op.shape.value_heads)}, op);
}

}  // namespace octavo::cuda
