#pragma once

#include <algorithm>

#include "backend/cuda/execute.h"

namespace octavo::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr unsigned kAllLanes = 0xffffffffU;

struct LaunchOptions {
  dim3 blocks;
  unsigned threads = kThreads;
  size_t shared_bytes = 0;
  unsigned cluster = 1;
  bool follows = false;      ///< the kernel calls wait_for_earlier_kernel(), and so may start early
  bool cooperative = false;  ///< its blocks wait for each other, so all must run at once
};

template <class... Parameters, class... Arguments>
void launch_as(const Queue& queue, const LaunchOptions& options, void (*kernel)(Parameters...),
               const Arguments&... arguments) {
  if (queue.scratch.dry()) return;
  if (options.shared_bytes > 32 << 10) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(options.shared_bytes)),
          "give a kernel its shared memory");
  }
  cudaLaunchAttribute attributes[3]{};
  cudaLaunchConfig_t config{options.blocks, options.threads, options.shared_bytes, queue.stream, attributes};
  if (options.cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {options.cluster, 1, 1};
  }
  if (options.follows && queue.gpu.hopper) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (options.cooperative) {
    attributes[config.numAttrs].id = cudaLaunchAttributeCooperative;
    attributes[config.numAttrs++].val.cooperative = 1;
  }
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

template <class Kernel, class... Arguments>
void launch(const Queue& queue, Kernel kernel, dim3 blocks, const Arguments&... arguments) {
  launch_as(queue, {blocks}, kernel, arguments...);
}

inline unsigned blocks_for(int64_t items, int64_t per_block = kThreads) {
  return static_cast<unsigned>(ceil_div(items, per_block));
}

__device__ inline int64_t global_thread() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline int64_t global_warp() { return global_thread() / kWarp; }
__device__ inline int lane() { return threadIdx.x % kWarp; }

/// It starts once a thread of every block has called this.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Before this call, a thread may read only what no recent kernel writes, and may write nothing.
__device__ inline void wait_for_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void follow_earlier_kernel() {
  let_next_kernel_start();
  wait_for_earlier_kernel();
}

__device__ inline void prefetch(const void* data) { asm volatile("prefetch.global.L2 [%0];" ::"l"(data)); }

__device__ inline float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

constexpr float kLog2E = 1.44269504089F;

/// Every lane gets the result.
template <class Value, class Combine>
__device__ Value warp_reduce(Value value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

__device__ inline float warp_sum(float value) {
  return warp_reduce(value, [](float a, float b) { return a + b; });
}

/// Every thread gets the result. The order of combining is fixed.
template <class Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float by_warp[kWarps];
  value = warp_reduce(value, combine);
  __syncthreads();  // an earlier call may still be reading
  if (lane() == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < kWarps; ++warp) value = combine(value, by_warp[warp]);
  return value;
}

__device__ inline float block_sum(float value) {
  return block_reduce(value, [](float a, float b) { return a + b; });
}

}  // namespace octavo::cuda
