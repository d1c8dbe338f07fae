#include "backend/cuda/launch.cuh"
#include "backend/cuda/small_copy.h"

namespace octavo::cuda {
namespace {

__global__ void copy_words(const uint32_t* from, uint32_t* to, int64_t words) {
  if (global_thread() < words) to[global_thread()] = from[global_thread()];
}

cudaPointerAttributes attributes_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "describe some memory");
  return attributes;
}

}  // namespace

bool try_small_copy(const void* from, void* to, size_t bytes, cudaStream_t stream) {
  constexpr size_t kMostBytes = 16 << 10;
  const uintptr_t bits = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | bytes;
  if (bytes == 0 || bytes > kMostBytes || bits % sizeof(uint32_t) != 0) return false;
  const cudaPointerAttributes source = attributes_of(from);
  const cudaPointerAttributes target = attributes_of(to);
  if (source.devicePointer == nullptr || target.devicePointer == nullptr || source.type == target.type ||
      source.type == cudaMemoryTypeUnregistered || target.type == cudaMemoryTypeUnregistered) {
    return false;
  }
  const auto words = static_cast<int64_t>(bytes / sizeof(uint32_t));
  copy_words<<<blocks_for(words), kThreads, 0, stream>>>(static_cast<const uint32_t*>(source.devicePointer),
                                                         static_cast<uint32_t*>(target.devicePointer), words);
  check(cudaGetLastError(), "launch a kernel");
  return true;
}

}  // namespace octavo::cuda
