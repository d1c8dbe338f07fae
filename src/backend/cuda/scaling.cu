#include "backend/cuda/launch.cuh"

namespace octavo::cuda {
namespace {

__global__ void fit(const FitScale op) {
  if (threadIdx.x == 0) fit_scale(op);
}

__global__ void update(const UpdateScales op) {
  if (global_thread() < op.history.rows) update_scale(op, global_thread());
}

}  // namespace

void execute(const FitScale& op, const Queue& queue) { launch(queue, fit, 1, op); }

void execute(const UpdateScales& op, const Queue& queue) { launch(queue, update, blocks_for(op.history.rows), op); }

}  // namespace octavo::cuda
