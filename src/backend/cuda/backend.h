#pragma once

// The one header of this folder that others include. It needs no CUDA header.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace octavo::cuda {

struct Gpu {
  DeviceInfo info;
  std::string why_unusable;  ///< empty if it can be used
};

struct Survey {
  std::vector<Gpu> gpus;
  std::string why_none;  ///< set if there are no GPUs
};

/// Looks at up to `limit` visible GPUs from `first` on, which counts round. Never throws for want of a driver.
Survey survey(int limit, int64_t first = 0);

/// Of the libraries and the driver, by name.
std::map<std::string, std::string> versions();

/// Opens one of those. A deterministic back end times no algorithms, and sums with no atomics.
std::unique_ptr<Backend> open_backend(bool deterministic, int64_t index);

}  // namespace octavo::cuda
