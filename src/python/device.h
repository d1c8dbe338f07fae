#pragma once

#include <mutex>

#include "ops/backend.h"

namespace octavo::python {

/// Where a call runs. The structs of this folder are mirrored in python/octavo/_structs.py.
struct Place {
  int64_t gpu = -1;  ///< its index, or -1 for the CPU
  void* stream = nullptr;
  void* scratch = nullptr;  ///< null to run nothing, and measure instead
  int64_t scratch_bytes = 0;
  bool deterministic = false;
};

/// Holds a device's back end for one call, on the caller's stream and memory.
class BackendLease {
 public:
  /// A dry one writes the scratch space that the call needs into `place`.
  explicit BackendLease(Place& place);
  ~BackendLease();
  BackendLease(const BackendLease&) = delete;
  BackendLease& operator=(const BackendLease&) = delete;

  Backend& backend() const { return *backend_; }
  Arena& scratch() { return scratch_; }

 private:
  Place& place_;
  Arena scratch_;
  std::unique_lock<std::mutex> turn_;
  Backend* backend_ = nullptr;
};

enum class Ability : uint8_t { kernels, fp8, blocks };

extern "C" {
/// Is refused, with the reason, if the GPU lacks it.
int32_t octavo_require(int64_t gpu, Ability ability);
int32_t octavo_update_scales(Place* place, const UpdateScales* tables, int64_t count);
}

}  // namespace octavo::python
