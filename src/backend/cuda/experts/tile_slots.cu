// The adapter tiles of a mixture's slots. A thread makes the tile of one choice.

#include "backend/cuda/launch.cuh"
#include "ops/router.h"

namespace octavo::cuda {
namespace {

__global__ void tile_slots(const __grid_constant__ TileSlots op, int64_t count) {
  if (global_thread() < count) tile_choice(op, global_thread());
}

}  // namespace

void execute(const TileSlots& op, const Queue& queue) {
  const int64_t count = op.of_tokens.count * kAdapterTileRows * op.routing.rule.top_k;
  launch(queue, tile_slots, blocks_for(count), op, count);
}

}  // namespace octavo::cuda
