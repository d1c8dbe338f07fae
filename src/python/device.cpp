#include "python/device.h"

#include <map>

#include "backend/devices.h"
#include "core/error.h"
#include "python/status.h"

namespace octavo::python {
namespace {

struct SharedBackend {
  std::mutex mutex;
  std::unique_ptr<Backend> backend;
};

SharedBackend& shared_backend_of(const Place& place) {
  static std::mutex mutex;
  // Never destroyed, since CUDA may have ended by then.
  static auto* all = new std::map<std::pair<int64_t, bool>, SharedBackend>();
  const std::scoped_lock lock(mutex);
  return (*all)[{place.gpu, place.deterministic}];
}

std::string obstacle_to(Ability ability, int64_t index) {
  const cuda::Survey found = cuda::survey(1, index);
  if (found.gpus.empty()) return found.why_none;
  const cuda::Gpu& gpu = found.gpus.front();
  if (ability == Ability::kernels || !gpu.why_unusable.empty()) return gpu.why_unusable;
  return ability == Ability::fp8 || !gpu.info.why_no_fp8.empty() ? gpu.info.why_no_fp8 : gpu.info.why_no_blocks;
}

}  // namespace

BackendLease::BackendLease(Place& place) : place_(place) {
  if (place.scratch != nullptr) scratch_ = Arena(place.scratch, place.scratch_bytes);
  SharedBackend& shared = shared_backend_of(place);
  turn_ = std::unique_lock(shared.mutex);
  if (!shared.backend)
    shared.backend =
        open_backend(place.gpu < 0 ? DeviceChoice::cpu : DeviceChoice::cuda, place.deterministic, place.gpu);
  backend_ = shared.backend.get();
  backend_->queue_on(place.stream);
}

BackendLease::~BackendLease() {
  if (scratch_.dry()) place_.scratch_bytes = scratch_.peak();
}

int32_t octavo_require(int64_t gpu, Ability ability) {
  return status_of([&] {
    const std::string obstacle = obstacle_to(ability, gpu);
    if (!obstacle.empty()) reject("{}", obstacle);
  });
}

int32_t octavo_update_scales(Place* place, const UpdateScales* tables, int64_t count) {
  return status_of([&] {
    BackendLease lease(*place);
    lease.backend().run(UpdateManyScales{{tables, static_cast<size_t>(count)}}, lease.scratch());
  });
}

}  // namespace octavo::python
