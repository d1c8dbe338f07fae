#include "backend/cuda/launch.cuh"

namespace octavo::cuda {
namespace {

__global__ void fit(const FitScale op) {
  if (threadIdx.x == 0) fit_scale(op);
}

__global__ void copy(const __grid_constant__ CopyScales op) {
  if (threadIdx.x < op.from.size() && op.from[threadIdx.x] != nullptr) op.to[threadIdx.x] = *op.from[threadIdx.x];
}

/// As many as a kernel's arguments hold.
constexpr size_t kTablesInLaunch = 64;

struct Tables {
  UpdateScales at[kTablesInLaunch];
};

/// A block for each scale, since a history may be thousands long.
__global__ void update(const __grid_constant__ Tables tables) {
  const UpdateScales& op = tables.at[blockIdx.y];
  if (blockIdx.x >= op.history.rows) return;
  Scale& scale = op.scales[blockIdx.x];
  const float amax = scale.amax;
  __syncthreads();
  if (threadIdx.x == 0) {
    scale.amax = 0;
    if (!is_finite(scale.inverse)) scale.inverse = 1.0F / scale.multiplier;  // see Caster::finish
  }
  if (!is_finite(amax)) return;
  float* history = static_cast<float*>(op.history.data) + blockIdx.x * op.history.stride;
  float highest = amax;
  for (int64_t oldest = op.history.cols - 1; oldest > 0; oldest -= kThreads) {
    const int64_t age = oldest - threadIdx.x;
    const float moved = age > 0 ? history[age - 1] : 0;
    __syncthreads();
    if (age > 0) history[age] = moved;
    highest = fmaxf(highest, moved);
  }
  highest = block_reduce(highest, [](float a, float b) { return fmaxf(a, b); });
  if (threadIdx.x != 0) return;
  history[0] = amax;
  fit_scale(scale, op.rule == AmaxRule::max ? highest : amax, op.margin);
}

}  // namespace

void execute(const FitScale& op, const Queue& queue) { launch(queue, fit, 1, op); }

void execute(const CopyScales& op, const Queue& queue) { launch(queue, copy, 1, op); }

void execute(const UpdateScales& op, const Queue& queue) { execute(UpdateManyScales{{&op, 1}}, queue); }

void execute(const UpdateManyScales& op, const Queue& queue) {
  for (size_t first = 0; first < op.tables.size(); first += kTablesInLaunch) {
    Tables tables;
    dim3 blocks(1, std::min(kTablesInLaunch, op.tables.size() - first));
    for (unsigned index = 0; index < blocks.y; ++index) {
      tables.at[index] = op.tables[first + index];
      blocks.x = std::max<unsigned>(blocks.x, tables.at[index].history.rows);
    }
    launch(queue, update, blocks, tables);
  }
}

}  // namespace octavo::cuda
