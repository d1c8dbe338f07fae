#include "io/temporary.h"

#include <fmt/core.h>

#include <random>

namespace octavo {

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  // Process ids repeat between the containers and hosts that may share a folder.
  std::random_device random;
  return folder_of(path) / fmt::format("{}{:08x}{:08x}", kTemporaryPrefix, random(), random());
}

}  // namespace octavo
