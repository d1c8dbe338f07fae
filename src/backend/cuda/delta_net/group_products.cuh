#pragma once

// Four warps each multiply a row of squares in their registers with the same tile. On Hopper they do it together and
// asynchronously. Elsewhere a product is finished once it has started.

#include "backend/cuda/delta_net/tiles.cuh"

namespace octavo::cuda {

template <int kCount>
__device__ auto& floats_of(Square (&squares)[kCount]) {
  return reinterpret_cast<float(&)[kCount * 8]>(squares);
}

/// sums += left · the tile, or with the depth along its rows, times its transpose. Sums that are `kZero` are not
/// read on Hopper, which spares setting them.
template <Depth kDepth, bool kZero = false, int kOut, int kIn, int kCols>
__device__ void start_product(Square (&sums)[kOut], const uint4 (&left)[kIn], const ChunkTile<kCols, true>& tile) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int kPanelBytes = kChunkRows * kSwizzleBytes;
  const Operand right = kDepth == Depth::along ? Operand::at(&tile) : Operand::at(&tile, kPanelBytes);
  if (!kZero) pin(floats_of(sums));
  begin_products();
#pragma unroll
  for (int step = 0; step < kIn; ++step) {
    const int byte =
        kDepth == Depth::along ? step / 4 * kPanelBytes + step % 4 * 2 * kSide : step * kSide * kSwizzleBytes;
    multiply<kDepth>(floats_of(sums), {left[step].x, left[step].y, left[step].z, left[step].w}, right.plus(byte),
                     !kZero || step > 0);
  }
  commit_products();
#else
#pragma unroll
  for (int index = 0; index < kIn * kOut; ++index) {
    const int step = index / kOut;
    const int out = index % kOut;
    add_product(sums[out], left[step],
                kDepth == Depth::along ? tile.right_transposed(out, step) : tile.right(step, out));
  }
#endif
}

/// Waits for the product of these sums, after which so many others have started.
template <int kLater, int kCount>
__device__ void finish_product([[maybe_unused]] Square (&sums)[kCount]) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  wait_for_products<kLater>();
  pin(floats_of(sums));
#endif
}

/// Ends a round of copies, which may be empty.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for this thread's rounds of copies, or all but the last, so that after a barrier products may read them.
__device__ inline void publish_copies(bool but_the_last) {
  if (but_the_last) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
  } else {
    asm volatile("cp.async.wait_group 0;" ::: "memory");
  }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  publish_shared();
#endif
}

}  // namespace octavo::cuda
