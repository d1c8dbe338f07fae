#pragma once

#include <memory>
#include <type_traits>

#include "backend/cuda/check.h"

namespace octavo::cuda {

template <auto kDestroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle handle) const {
    kDestroy(handle);
  }
};

/// Owns a handle of a C library.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;

inline OwnedEvent record_event(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  OwnedEvent owned(event);
  check(cudaEventRecord(event, stream), "record an event");
  return owned;
}

/// Waits for `end`.
inline double seconds_between(const OwnedEvent& start, const OwnedEvent& end) {
  check(cudaEventSynchronize(end.get()), "finish its work");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "time its work");
  return milliseconds / 1e3;
}

}  // namespace octavo::cuda
