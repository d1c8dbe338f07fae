#pragma once

#include <map>
#include <memory>
#include <string>

#include "backend/cuda/backend.h"
#include "ops/backend.h"

namespace octavo {

enum class DeviceChoice : uint8_t { automatic, cpu, cuda };

/// `automatic` takes a GPU where one can be used, and otherwise says why not. `index` counts round the visible ones.
std::unique_ptr<Backend> open_backend(DeviceChoice choice, bool deterministic = false, int64_t index = 0);

/// All visible GPUs.
cuda::Survey survey_gpus();

/// Of the numerical libraries and the driver, by name.
std::map<std::string, std::string> library_versions();

}  // namespace octavo
