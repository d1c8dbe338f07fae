#pragma once

// Thin wrappers of Hopper's instructions for barriers and bulk copies. Built for any other GPU, they trap.

#include <cuda.h>

#include "backend/cuda/launch.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define OCTAVO_HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define OCTAVO_HOPPER_ASM(...) __trap()
#endif

namespace octavo::cuda {

constexpr int kWarpsInGroup = 4;
constexpr int kGroup = kWarpsInGroup * kWarp;  ///< the threads that issue one product together

/// Tiles have rows of 128 bytes, whose 16-byte units are permuted by the row so that columns spread over the banks.
constexpr int kSwizzleBytes = 128;
constexpr int kSwizzleAlignment = 8 * kSwizzleBytes;

/// The compiler keeps what follows from this in uniform registers.
__device__ inline int warp_index() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x) / kWarp, 0); }
__device__ inline int warp_group() { return warp_index() / kWarpsInGroup; }
__device__ inline int group_thread() { return threadIdx.x % kGroup; }

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

/// True in one lane of the warp.
__device__ inline bool is_elected() {
  uint32_t elected = 0;
  OCTAVO_HOPPER_ASM("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

template <int kRegisters>
__device__ void take_registers() {
  OCTAVO_HOPPER_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ void give_up_registers() {
  OCTAVO_HOPPER_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// For the one group of a block that needs it.
__device__ inline void sync_group() { asm volatile("bar.sync 1, %0;" ::"n"(kGroup) : "memory"); }

__device__ inline void sync_cluster() {
  OCTAVO_HOPPER_ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// Without making this thread's writes visible, which takes time.
__device__ inline void meet_cluster() {
  OCTAVO_HOPPER_ASM("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// Meets, and makes this thread's writes to shared memory alone visible.
__device__ inline void share_with_cluster() {
  OCTAVO_HOPPER_ASM("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  meet_cluster();
}

/// From the same place in a block of the cluster.
__device__ inline float4 load_from_block(const float* own, int block) {
  float4 values{};
  OCTAVO_HOPPER_ASM(
      "{ .reg .u32 at; mapa.shared::cluster.u32 at, %4, %5; ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [at]; }"
      : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w)
      : "r"(shared_address(own)), "r"(block));
  return values;
}

/// Makes the writes to shared memory that this thread has made or seen visible to the tensor cores and the copy engine.
__device__ inline void publish_shared() { OCTAVO_HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Its rounds count from 0. Round −1 is over from the start.
class Barrier {
 public:
  __device__ void start(int arrivals) {
    OCTAVO_HOPPER_ASM("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(address()),
                      "r"(arrivals)
                      : "memory");
  }

  /// One arrival for the whole warp.
  __device__ void arrive_as_warp() {
    __syncwarp();
    if (lane() == 0) OCTAVO_HOPPER_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  /// Of the same barrier in a block of the cluster.
  __device__ uint32_t address_in(int block) const {
    uint32_t remote = 0;
    OCTAVO_HOPPER_ASM("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address()), "r"(block));
    return remote;
  }

  __device__ static void arrive_at(uint32_t remote) {
    OCTAVO_HOPPER_ASM("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote) : "memory");
  }

  /// Arrives, and holds the round open until copies have brought this much.
  __device__ void expect(int bytes) {
    OCTAVO_HOPPER_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  __device__ void wait(int round) {
    OCTAVO_HOPPER_ASM(
        "{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
        "@!over bra AGAIN; }" ::"r"(address()),
        "r"(round & 1)
        : "memory");
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// A place in a ring of buffers.
template <int kSlots>
struct Ring {
  int slot = 0;
  int round = 0;

  __device__ void advance() {
    if (++slot < kSlots) return;
    slot = 0;
    ++round;
  }
};

__device__ inline void load_tile(void* to, const CUtensorMap& from, int row, int col, Barrier& done) {
  OCTAVO_HOPPER_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          shared_address(to)),
      "l"(&from), "r"(col), "r"(row), "r"(done.address())
      : "memory");
}

/// For a tile that nothing will read again, and that so need not stay in L2.
__device__ inline void load_tile_once(void* to, const CUtensorMap& from, int row, int col, Barrier& done) {
  OCTAVO_HOPPER_ASM(
      "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], once; }" ::"r"(shared_address(to)),
      "l"(&from), "r"(col), "r"(row), "r"(done.address())
      : "memory");
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  OCTAVO_HOPPER_ASM("prefetch.tensormap [%0];" ::"l"(&map));
}

/// Into both blocks of a cluster, whose barriers both count it.
__device__ inline void load_tile_for_pair(void* to, const CUtensorMap& from, int row, int col, Barrier& done) {
  OCTAVO_HOPPER_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
      "l"(&from), "r"(col), "r"(row), "r"(done.address()), "h"(uint16_t{3})
      : "memory");
}

__device__ inline void load_bytes(void* to, const void* from, int bytes, Barrier& done) {
  OCTAVO_HOPPER_ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                        shared_address(to)),
                    "l"(from), "r"(bytes), "r"(done.address())
                    : "memory");
}

/// Moves a warp's 16 × 16 BF16 values in the layout of an accumulator. A lane names half `lane / 16` of row `lane %
/// 16`.
__device__ inline void store_square(void* half_row, const uint32_t (&pairs)[4]) {
  OCTAVO_HOPPER_ASM("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(half_row)),
                    "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                    : "memory");
}

/// Moves a warp's four squares of 8 × 8 pairs of bytes, each transposed. A lane names row `lane % 8` of square `lane /
/// 8`, as it is stored.
__device__ inline void store_transposed(void* row, const uint4& pairs) {
  OCTAVO_HOPPER_ASM("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                    "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w)
                    : "memory");
}

__device__ inline void load_square(const void* half_row, uint32_t (&pairs)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(half_row))
               : "memory");
}

/// Starts adding FP32 values from shared memory to global memory.
__device__ inline void add_bytes(void* to, const void* from, int bytes) {
  OCTAVO_HOPPER_ASM(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2; cp.async.bulk.commit_group;" ::"l"(
          to),
      "r"(shared_address(from)), "r"(bytes)
      : "memory");
}

/// Starts adding a swizzled tile to a tensor, in the tensor's type. `row` must not be negative.
__device__ inline void add_tile(const CUtensorMap& to, int row, int col, const void* from) {
  OCTAVO_HOPPER_ASM(
      "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group [%0, {%1, %2}], [%3];"
      "cp.async.bulk.commit_group;" ::"l"(&to),
      "r"(col), "r"(row), "r"(shared_address(from))
      : "memory");
}

/// Until this thread's additions, but for the last so many, have read their values.
template <int kRunning>
__device__ void wait_for_additions() {
  OCTAVO_HOPPER_ASM("cp.async.bulk.wait_group.read %0;" ::"n"(kRunning) : "memory");
}

}  // namespace octavo::cuda
