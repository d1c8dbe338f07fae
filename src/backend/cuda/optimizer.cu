#include "backend/cuda/launch.cuh"

namespace octavo::cuda {
namespace {

__global__ void decide(const DecideStep op) {
  bool finite = true;
  for (int64_t i = threadIdx.x; i < op.scale_count; i += kThreads) finite = finite && is_finite(op.scales[i].amax);
  finite = __syncthreads_and(finite) != 0;
  if (threadIdx.x == 0) decide_step(op, finite);
}

/// What one 16-byte access moves.
template <class Stored>
struct alignas(16) Group {
  static constexpr int kSize = 16 / sizeof(Stored);
  Stored values[kSize];

  __device__ static Group& of(const Tensor& buffer) { return static_cast<Group*>(buffer.data)[global_thread()]; }
};

template <class Stored>
__global__ void adamw(const __grid_constant__ AdamW op) {
  using Values = Group<Stored>;
  const int64_t first_index = global_thread() * Values::kSize;
  if (first_index >= op.weights.cols) return;
  const Values grads = Values::of(op.grads);
  Values weights = Values::of(op.weights);
  Values first = Values::of(op.first_moments);
  Values second = Values::of(op.second_moments);
  const StepControl step = *op.control;
  Values::of(op.grads) = {};
  if (step.skipped != 0) return;

  const AdamRule rule(op.settings, step);
#pragma unroll
  for (int i = 0; i < Values::kSize; ++i) {
    rule.apply(first_index + i, grads.values[i], weights.values[i], first.values[i], second.values[i]);
  }
  Values::of(op.weights) = weights;
  Values::of(op.first_moments) = first;
  Values::of(op.second_moments) = second;
}

}  // namespace

void execute(const DecideStep& op, const Queue& queue) { launch(queue, decide, 1, op); }

void execute(const AdamW& op, const Queue& queue) {
  launch(queue, op.weights.dtype == DType::f32 ? adamw<float> : adamw<uint16_t>,
         blocks_for(op.weights.row_bytes() / 16), op);
}

}  // namespace octavo::cuda
