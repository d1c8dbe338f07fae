#include "io/replaced.h"

#include <set>

#include "core/log.h"
#include "io/file.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kReplaced = "replaced";

/// The deepest result is a checkpoint, RUN/checkpoints/step-N.
constexpr int kMostLevels = 3;

/// A comparison keeps its runs one level below its replaced/.
void add_copies(const fs::path& result, std::set<fs::path>& copies) {
  for (const fs::path& home : {result.parent_path(), result.parent_path().parent_path()}) {
    std::error_code absent;
    for (const fs::path& copy : fs::directory_iterator(home / kReplaced, absent)) {
      const std::string name = copy.filename();
      if (name.substr(name.find('-') + 1) == result.filename()) copies.insert(copy);
    }
  }
}

/// With `path` itself, and whether or not they exist.
std::set<fs::path> versions_of(const fs::path& path, int levels) {
  if (levels == 0) return {path};
  std::set<fs::path> versions;
  for (const fs::path& parent : versions_of(path.parent_path(), levels - 1)) {
    versions.insert(parent / path.filename());
    add_copies(parent / path.filename(), versions);
  }
  return versions;
}

}  // namespace

void keep_as_replaced(const fs::path& result, const fs::path& home) {
  if (!fs::exists(fs::symlink_status(result))) return;
  create_folder(home / kReplaced);
  fs::path kept;
  for (int copy = 1; kept.empty() || fs::exists(fs::symlink_status(kept)); ++copy)
    kept = home / kReplaced / fmt::format("{}-{}", copy, result.filename().string());
  fs::rename(result, kept);
  sync_path(home / kReplaced);
  note("The earlier {} is kept as {}.", result.string(), kept.string());
}

std::vector<fs::path> replaced_versions_of(const fs::path& path) {
  std::vector<fs::path> found;
  for (const fs::path& version : versions_of(path, kMostLevels)) {
    if (std::error_code absent; version != path && fs::exists(version, absent)) found.push_back(version);
  }
  return found;
}

}  // namespace octavo
