#include "train/run_folder.h"

#include <sstream>

#include "core/log.h"
#include "io/file.h"
#include "io/mapped_file.h"
#include "io/staged_folder.h"
#include "model/hf/folder_kind.h"
#include "parallel/world.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

FileLock lock_folder(const fs::path& path) {
  require_own_folder(FolderKind::run, path);
  create_folder(path);
  std::optional<FileLock> lock = FileLock::try_acquire(path / ".lock");
  if (!lock) reject("another run is using {}; wait for it, stop it, or choose another --out", path.string());
  return std::move(*lock);
}

/// The first thing in the folder that a run would write, or nothing.
std::string first_used_name(const fs::path& folder) {
  for (const char* name : {"run.toml", "metrics.jsonl", "health.jsonl", "experts.jsonl", "events.jsonl", "model",
                           "adapter", "checkpoints"}) {
    if (fs::exists(folder / name)) return name;
  }
  return {};
}

std::string changed_lines(const std::string& before, const std::string& after) {
  const std::string old_lines = "\n" + before;
  std::istringstream lines(after);
  std::string changes;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#') || old_lines.find("\n" + line + "\n") != std::string::npos) continue;
    changes += (changes.empty() ? "" : ", ") + line;
  }
  return changes;
}

void warn_if_stale(const fs::path& run) {
  const CheckpointStore store(run / "checkpoints");
  const std::vector<int64_t> steps = store.steps();
  if (steps.empty()) return;
  try {
    const RunState state = read_run_state(store.path_of(steps.front()));
    if (state.step == state.planned_steps) return;
    warn("{0}/model is from before the run was lengthened; its newest weights are in {1}", run.string(),
         store.path_of(state.step).string());
  } catch (const InputError& error) {
    warn("{}; the final model does not depend on it", error.what());
  }
}

}  // namespace

std::optional<RunFolder> RunFolder::open_existing(const fs::path& path, bool resume) {
  if (world().leads()) require_creatable_folder(path, "--out");
  if (!world().any(world().leads() && fs::exists(path))) return {};
  return RunFolder(path, resume);
}

RunFolder::RunFolder(const fs::path& path, bool resume) : path_(path), checkpoints_(path / "checkpoints") {
  world().on_leader([&] { take(resume); });
  if (world().size() > 1 && !fs::exists(path / ".lock"))
    reject("--out {} is not the folder that rank 0 sees; choose one on a file system that all machines share",
           path.string());
}

void RunFolder::take(bool resume) {
  lock_ = lock_folder(path_);
  remove_leftovers(path_);
  if (fs::exists(path_ / "checkpoints")) remove_leftovers(path_ / "checkpoints");
  if (const std::string used = first_used_name(path_); !resume && !used.empty()) {
    reject("{} already holds a run ({}); pass --resume to continue it, or choose another --out", path_.string(), used);
  }
}

ResumePoint RunFolder::find_resume_point() const {
  ResumePoint found = checkpoints_.newest_whole();
  if (found || !lock_) return found;
  if (const std::string used = first_used_name(path_); !used.empty() && !fs::exists(settings_in(path_))) {
    reject("{} has {} but no run.toml, so it is no Octavo run; choose another --out", path_.string(), used);
  }
  if (fs::exists(model())) {
    reject(
        "{} has a finished model but no whole checkpoint, and starting afresh would replace that model; restore a "
        "checkpoint, or train on from it with --model {} and another --out",
        path_.string(), model().string());
  }
  return {};
}

void RunFolder::require_space(int64_t checkpoint_bytes, int64_t keep) const {
  std::error_code unknown;
  const fs::space_info space = fs::space(path_, unknown);
  if (!lock_ || unknown || space.capacity == 0) return;  // some network file systems do not say
  const auto room = static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
  if (room < checkpoint_bytes) {
    fail("the disk of {} is too full: a checkpoint takes {}, and {} is free; free some space, or choose another --out",
         path_.string(), format_bytes(checkpoint_bytes), format_bytes(room));
  }
  // The newest is written before the oldest goes.
  if (room / checkpoint_bytes + std::ssize(checkpoints_.steps()) <= keep) {
    warn("the disk of {} may fill: it has {} free, and each of {} takes {}; free some space, or lower --keep",
         path_.string(), format_bytes(room), format_count(keep + 1, "checkpoint"), format_bytes(checkpoint_bytes));
  }
}

void RunFolder::begin(int64_t step, std::optional<int64_t> fallen_to, const std::string& settings_toml) const {
  if (!lock_) return;
  const fs::path file = settings_in(path_);
  checkpoints_.set_aside_after(fallen_to.value_or(step), {file, metrics()});
  if (fs::exists(file)) {
    const std::string changes = changed_lines(read_file(file), settings_toml);
    if (!changes.empty()) note("Changed since the run last started: {}.", changes);
  }
  write_file_atomically(file, settings_toml);
  // Only now that the new length is saved, so that a run which is killed here does the same again.
  if (fallen_to) checkpoints_.leave_fall(step, metrics());
}

void RunFolder::keep_dropped(std::span<const fs::path> lists) const {
  const fs::path path = path_ / "dropped.jsonl";
  if (!lock_ || lists.empty() || fs::exists(path)) return;
  StagedFile file(path);
  for (const fs::path& list : lists) file.write(MappedFile(list).bytes());
  file.commit();
}

ModelFolder open_model(const fs::path& name, TokenizerUse use) {
  verify_checkpoint_model(ModelFolder::locate(name, use));
  warn_if_stale(name);
  ModelFolder folder(name, use);
  folder.open_weights();  // refuses broken files before any time is spent
  return folder;
}

}  // namespace octavo
