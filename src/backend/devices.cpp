#include "backend/devices.h"

#include <limits>

#include "backend/cpu/backend.h"
#include "backend/cpu/blas.h"
#include "core/error.h"
#include "core/log.h"

namespace octavo {

#ifndef OCTAVO_HAS_CUDA
namespace cuda {

Survey survey(int /*limit*/, int64_t /*first*/) { return {.why_none = "this build has no CUDA back end"}; }

std::map<std::string, std::string> versions() { return {}; }

std::unique_ptr<Backend> open_backend(bool /*deterministic*/, int64_t /*index*/) {
  reject("cannot use a GPU: {}. Build Octavo on a machine with one, or pass --device cpu", survey(1).why_none);
}

}  // namespace cuda
#endif

std::unique_ptr<Backend> open_backend(DeviceChoice choice, bool deterministic, int64_t index) {
  if (choice == DeviceChoice::automatic) {
    const cuda::Survey found = cuda::survey(1, index);
    const std::string& obstacle = found.gpus.empty() ? found.why_none : found.gpus.front().why_unusable;
    if (!obstacle.empty()) note("No GPU is used: {}.", obstacle);
    choice = obstacle.empty() ? DeviceChoice::cuda : DeviceChoice::cpu;
  }
  return choice == DeviceChoice::cuda ? cuda::open_backend(deterministic, index) : cpu::open_backend();
}

cuda::Survey survey_gpus() { return cuda::survey(std::numeric_limits<int>::max()); }

std::map<std::string, std::string> library_versions() {
  std::map<std::string, std::string> versions = cuda::versions();
  versions["openblas"] = cpu::blas_version();
  return versions;
}

}  // namespace octavo
