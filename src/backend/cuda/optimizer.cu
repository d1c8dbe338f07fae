#include "backend/cuda/codes.cuh"
#include "backend/cuda/launch.cuh"
#include "ops/block_scales.h"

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
  __device__ static void clear(const Tensor& buffer) { of(buffer) = {}; }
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
  if (step.skipped != 0) return Values::clear(op.grads);

  const AdamRule rule(op.settings, step);
#pragma unroll
  for (int i = 0; i < Values::kSize; ++i) {
    rule.apply(first_index + i, grads.values[i], weights.values[i], first.values[i], second.values[i]);
  }
  Values::clear(op.grads);  // not sooner: a store to a line that is still being fetched is slow
  Values::of(op.weights) = weights;
  Values::of(op.first_moments) = first;
  Values::of(op.second_moments) = second;
}

/// Over the lanes that hold one block.
__device__ BlockScale scale_for(const Pack& values) {
  uint32_t amax = 0;
  for (int i = 0; i < kPack; ++i) amax = max(amax, __float_as_uint(fabsf(values[i])));
  return block_scale(__uint_as_float(__reduce_max_sync(0xffffU << (lane() & 16), amax)));
}

__global__ void adamw_with_fp8_moments(const __grid_constant__ AdamW op) {
  static_assert(kBlockSize == 16 * kPack);
  using Values = Group<uint16_t>;
  const int64_t first_index = global_thread() * kPack;
  if (first_index >= op.weights.cols) return;
  const Values grads = Values::of(op.grads);
  Values weights = Values::of(op.weights);
  float2& inverses = element<float2>(op.moment_scales, first_index / kBlockSize);
  uint2& first_codes = element<uint2>(op.first_moments, global_thread());
  uint2& root_codes = element<uint2>(op.second_moments, global_thread());
  Pack firsts = decode(first_codes, inverses.x);
  Pack roots = decode(root_codes, inverses.y);
  const StepControl step = *op.control;
  if (step.skipped != 0) return Values::clear(op.grads);

  const AdamRule rule(op.settings, step);
  uint32_t random[kPack];
#pragma unroll
  for (int i = 0; i < kPack; ++i)
    random[i] = rule.apply(first_index + i, grads.values[i], weights.values[i], firsts[i], roots[i]);
  const BlockScale first = scale_for(firsts);
  const BlockScale root = scale_for(roots);
#pragma unroll
  for (int i = 0; i < kPack; ++i)
    AdamRule::round_moments(firsts[i] *= first.multiplier, roots[i] *= root.multiplier, random[i]);
  Values::clear(op.grads);
  Values::of(op.weights) = weights;
  first_codes = encode<__NV_E4M3>(firsts, 1);
  root_codes = encode<__NV_E4M3>(roots, 1);
  if (first_index % kBlockSize == 0) inverses = {first.inverse, root.inverse};
}

template <class Stored, class Flat>
__global__ void muon_flat(const __grid_constant__ Flat op, const Tensor used_buffer, const Tensor kept_buffer) {
  using Values = Group<Stored>;
  const int64_t first_index = global_thread() * Values::kSize;
  if (first_index >= used_buffer.cols) return;
  Values used = Values::of(used_buffer);
  Values kept = Values::of(kept_buffer);
  const StepControl step = *op.control;
  if (step.skipped != 0) return Values::clear(used_buffer);
#pragma unroll
  for (int i = 0; i < Values::kSize; ++i) apply(op, step, first_index + i, used.values[i], kept.values[i]);
  Values::of(kept_buffer) = kept;
  Values::of(used_buffer) = used;
}

template <class Flat>
void run_flat(const Flat& op, const Tensor& used, const Tensor& kept, const Queue& queue) {
  launch(queue, used.dtype == DType::f32 ? muon_flat<float, Flat> : muon_flat<uint16_t, Flat>,
         blocks_for(used.row_bytes() / 16), op, used, kept);
}

__global__ void clip_scores(const __grid_constant__ ClipScores op) {
  const int64_t row = global_warp();
  const float factor = row < op.queries.rows ? op.factor_of(row) : 1;
  if (factor == 1) return;
  for (int64_t col = lane(); col < op.queries.cols; col += kWarp)
    store_one(op.queries, row, col, load_one(op.queries, row, col) * factor);
}

}  // namespace

void execute(const MuonMomentum& op, const Queue& queue) { run_flat(op, op.grads, op.momentum, queue); }

void execute(const MuonUpdate& op, const Queue& queue) { run_flat(op, op.direction, op.weights, queue); }

void execute(const ClipScores& op, const Queue& queue) {
  launch(queue, clip_scores, blocks_for(op.queries.rows, kWarps), op);
}

void execute(const DecideStep& op, const Queue& queue) { launch(queue, decide, 1, op); }

void execute(const AdamW& op, const Queue& queue) {
  const auto in_bf16 = op.moment_scales ? adamw_with_fp8_moments : adamw<uint16_t>;
  launch(queue, op.weights.dtype == DType::f32 ? adamw<float> : in_bf16, blocks_for(op.weights.row_bytes() / 16), op);
}

}  // namespace octavo::cuda
