#include "io/temporary.h"

#include "io/owner.h"

namespace octavo {

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  return folder_of(path) / (std::string(kTemporaryPrefix) + owner_tag());
}

}  // namespace octavo
