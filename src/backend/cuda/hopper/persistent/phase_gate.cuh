#pragma once

// The barrier between phases, across all blocks. One warp of each block keeps it, beside the workers. A phase that lags
// waits only for the end of the last phase but one, which is nearly always long over.

#include "backend/cuda/hopper/persistent/phases.h"
#include "backend/cuda/hopper/ptx.cuh"

namespace octavo::cuda::persistent {

__device__ inline int log2_of(int power_of_two) { return 31 - __clz(power_of_two); }

/// Keeps the compiler from putting off their computation until they are needed.
template <class... Words>
__device__ void compute_now(Words&... words) {
  ([](auto& word) { asm volatile("" : "+r"(word)); }(words), ...);
}

__device__ inline void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(kWorkers) : "memory"); }

/// The workers' side, for one phase. Before they pass it, they may read only weights and the mailbox that they poll.
class Gate {
 public:
  __device__ explicit Gate(const Phase& phase) : polls_(phase.polls) { sync_workers(); }

  /// A barrier among the workers, which also passes the gate.
  __device__ void sync() {
    if (passed_) return sync_workers();
    asm volatile("bar.sync 2, %0;" ::"n"(kWorkers + kWarp) : "memory");
    passed_ = true;
  }

  /// Returns whether the input has to be polled.
  __device__ bool before_input() {
    if (!polls_ && !passed_) sync();
    return polls_;
  }

  __device__ void pass() {
    if (!passed_) sync();
  }

  __device__ void end_phase() {
    pass();
    asm volatile("bar.arrive 3, %0;" ::"n"(kWorkers + kWarp) : "memory");
  }

 private:
  bool polls_;
  bool passed_ = false;
};

/// The keeping warp's side.
struct GateKeeper {
  uint32_t* counters;  ///< zero at first

  /// Once the workers have ended the phase before.
  __device__ void open(int phase, bool lags) const {
    if (phase == 0) return let_workers_pass();
    if (lags && phase > 1) wait_for_all_blocks(phase - 2);
    wait_for_workers();
    if (lags) let_workers_pass();
    if (lane() == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counters + phase - 1) : "memory");
    __syncwarp();
    if (lags) return;
    wait_for_all_blocks(phase - 1);
    let_workers_pass();
  }

  __device__ static void let_workers_pass() { asm volatile("bar.arrive 2, %0;" ::"n"(kWorkers + kWarp) : "memory"); }
  __device__ static void wait_for_workers() { asm volatile("bar.sync 3, %0;" ::"n"(kWorkers + kWarp) : "memory"); }

  __device__ void wait_for_all_blocks(int phase) const {
    for (uint32_t seen = 0; seen < gridDim.x;)
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counters + phase) : "memory");
  }
};

}  // namespace octavo::cuda::persistent
