#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace octavo::cpu {

/// In bytes, within the limits of any container or batch job.
struct HostMemory {
  int64_t total = 0;
  int64_t available = 0;
};

/// `root` holds /proc and /sys.
HostMemory host_memory(const std::filesystem::path& root = "/");

/// What this process may still map under `ulimit -v` and `ulimit -d`. Nothing where neither is set.
std::optional<int64_t> address_space_left();

/// The most that this process has had resident.
int64_t peak_resident_memory();

}  // namespace octavo::cpu
