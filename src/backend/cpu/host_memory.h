#pragma once

#include <cstdint>

namespace octavo::cpu {

/// In bytes, within the limit of the container if there is one.
struct HostMemory {
  int64_t total = 0;
  int64_t available = 0;
};

HostMemory host_memory();

/// The most that this process has had resident.
int64_t peak_resident_memory();

}  // namespace octavo::cpu
