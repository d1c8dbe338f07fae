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

/// For memory that is not touched yet. Weights stream faster from huge pages, and the system is free to refuse.
void ask_for_huge_pages(void* memory, size_t size);

/// The most that this process has had resident.
int64_t peak_resident_memory();

}  // namespace octavo::cpu
