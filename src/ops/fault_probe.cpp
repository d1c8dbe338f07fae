#include "ops/fault_probe.h"

#include <mutex>
#include <vector>

namespace octavo {
namespace {

struct Probes {
  std::mutex mutex;
  std::vector<const FaultProbe*> all;
};

/// Never destroyed, since the polling thread may outlive static objects.
Probes& probes() {
  static auto* instance = new Probes();
  return *instance;
}

}  // namespace

FaultProbe::FaultProbe(Check check) : check_(std::move(check)) {
  const std::scoped_lock lock(probes().mutex);
  probes().all.push_back(this);
}

FaultProbe::~FaultProbe() {
  const std::scoped_lock lock(probes().mutex);
  std::erase(probes().all, this);
}

std::optional<std::string> FaultProbe::poll() {
  const std::scoped_lock lock(probes().mutex);
  for (const FaultProbe* probe : probes().all) {
    if (std::optional<std::string> fault = probe->check_()) return fault;
  }
  return {};
}

}  // namespace octavo
