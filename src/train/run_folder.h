#pragma once

#include "io/lock.h"
#include "train/checkpoint_store.h"

namespace octavo {

/// A run's folder, which this process holds alone.
class RunFolder {
 public:
  static std::filesystem::path settings_in(const std::filesystem::path& folder) { return folder / "run.toml"; }

  /// Creates and locks it. Refuses one that another run holds, and a used one unless resuming.
  RunFolder(const std::filesystem::path& path, bool resume);

  const CheckpointStore& checkpoints() const { return checkpoints_; }
  std::filesystem::path model() const { return path_ / "model"; }
  std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }

  /// The newest whole checkpoint. With none, it refuses to let a fresh start replace a finished model.
  std::optional<CheckpointStore::Found> find_resume_point() const;

  /// Says which settings differ from those that it replaces.
  void write_settings(const std::string& toml) const;

 private:
  std::filesystem::path path_;
  FileLock lock_;
  CheckpointStore checkpoints_;
};

}  // namespace octavo
