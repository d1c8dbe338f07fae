#include "backend/cpu/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <optional>
#include <string>

namespace octavo::cpu {
namespace {

namespace fs = std::filesystem;

/// The number after `key` in a file of words.
std::optional<int64_t> figure_in(const fs::path& file, std::string_view key) {
  std::ifstream words(file);
  for (std::string word; words >> word;) {
    if (int64_t figure = 0; word == key && words >> figure) return figure;
  }
  return std::nullopt;
}

/// What the versions of control groups call things. `taken` leaves out cached files, which the system can drop.
struct GroupNames {
  std::string_view controller;
  std::string_view mount;
  std::string_view limit;
  std::string_view taken;
};

constexpr std::array kVersions{GroupNames{"::", "sys/fs/cgroup", "memory.max", "anon"},
                               GroupNames{":memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"}};

/// Of the process's group, and of each one above it.
void apply_limits(const fs::path& root, const GroupNames& names, HostMemory& memory) {
  fs::path own;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (const size_t at = line.find(names.controller); at != std::string::npos)
      own = line.substr(at + names.controller.size());
  }
  for (fs::path group = own.relative_path();; group = group.parent_path()) {
    const fs::path folder = root / names.mount / group;
    if (int64_t limit = 0; std::ifstream(folder / names.limit) >> limit) {
      const int64_t left = limit - figure_in(folder / "memory.stat", names.taken).value_or(0);
      memory = {std::min(memory.total, limit), std::clamp<int64_t>(left, 0, memory.available)};
    }
    if (group.empty()) return;
  }
}

}  // namespace

HostMemory host_memory(const fs::path& root) {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  HostMemory memory{physical, figure_in(root / "proc/meminfo", "MemAvailable:").value_or(physical / 1024) * 1024};
  for (const GroupNames& names : kVersions) apply_limits(root, names, memory);
  memory.available = std::min(memory.available, address_space_left().value_or(INT64_MAX));
  return memory;
}

std::optional<int64_t> address_space_left() {
  std::optional<int64_t> left;
  for (const auto& [resource, key] : {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    const int64_t taken = figure_in("/proc/self/status", key).value_or(0) * 1024;
    left = std::clamp<int64_t>(static_cast<int64_t>(limit.rlim_cur) - taken, 0, left.value_or(INT64_MAX));
  }
  return left;
}

void ask_for_huge_pages(void* memory, size_t size) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, memory, size) != nullptr)
    madvise(memory, size - size % kHugePage, MADV_HUGEPAGE);
}

int64_t peak_resident_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace octavo::cpu
