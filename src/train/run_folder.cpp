#include "train/run_folder.h"

#include <sstream>

#include "core/log.h"
#include "io/file.h"
#include "io/staged_folder.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

FileLock lock_folder(const fs::path& path) {
  if (fs::exists(path) && !fs::is_directory(path)) reject("--out {} is a file; name a folder", path.string());
  create_folder(path);
  std::optional<FileLock> lock = FileLock::try_acquire(path / ".lock");
  if (!lock) reject("another run is using {}; wait for it, stop it, or choose another --out", path.string());
  return std::move(*lock);
}

}  // namespace

RunFolder::RunFolder(const fs::path& path, bool resume)
    : path_(path), lock_(lock_folder(path)), checkpoints_(path / "checkpoints") {
  remove_leftovers(path);
  if (fs::exists(path / "checkpoints")) remove_leftovers(path / "checkpoints");
  for (const fs::path& part : {settings_in(path), metrics(), model(), path / "checkpoints"}) {
    if (!fs::exists(part)) continue;
    if (!resume) {
      reject("{} already holds a run ({}); pass --resume to continue it, or choose another --out", path.string(),
             part.filename().string());
    }
    if (!fs::exists(settings_in(path)) && !fs::exists(path / "checkpoints")) {
      reject("{} has {} but is no Octavo run; choose another --out", path.string(), part.filename().string());
    }
  }
}

std::optional<CheckpointStore::Found> RunFolder::find_resume_point() const {
  std::optional<CheckpointStore::Found> found = checkpoints_.newest_whole();
  if (!found && fs::exists(model())) {
    reject(
        "{} has a finished model but no whole checkpoint, and starting afresh would replace that model; restore a "
        "checkpoint, or train on from it with --model {} and another --out",
        path_.string(), model().string());
  }
  return found;
}

void RunFolder::write_settings(const std::string& toml) const {
  const fs::path file = settings_in(path_);
  if (fs::exists(file)) {
    const std::string before = "\n" + read_file(file);
    std::istringstream lines(toml);
    std::string changes;
    for (std::string line; std::getline(lines, line);) {
      if (line.empty() || line.starts_with('#') || before.find("\n" + line + "\n") != std::string::npos) continue;
      changes += (changes.empty() ? "" : ", ") + line;
    }
    if (!changes.empty()) note("Changed since the run last started: {}.", changes);
  }
  write_file_atomically(file, toml);
}

}  // namespace octavo
