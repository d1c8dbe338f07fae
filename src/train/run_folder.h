#pragma once

#include "io/lock.h"
#include "model/hf/model_folder.h"
#include "train/checkpoints/checkpoint_store.h"

namespace octavo {

/// A run's folder, which this job holds alone. All its ranks make each call, and only the leader changes anything.
class RunFolder {
 public:
  static std::filesystem::path settings_in(const std::filesystem::path& folder) { return folder / "run.toml"; }
  static std::filesystem::path metrics_in(const std::filesystem::path& folder) { return folder / "metrics.jsonl"; }
  static std::filesystem::path health_in(const std::filesystem::path& folder) { return folder / "health.jsonl"; }
  static std::filesystem::path experts_in(const std::filesystem::path& folder) { return folder / "experts.jsonl"; }
  static std::filesystem::path events_in(const std::filesystem::path& folder) { return folder / "events.jsonl"; }

  /// Gives nothing where there is no folder yet, and refuses a path where none could be made.
  static std::optional<RunFolder> open_existing(const std::filesystem::path& path, bool resume);

  /// Creates and locks it. Refuses one that another run holds, and a used one unless resuming.
  RunFolder(const std::filesystem::path& path, bool resume);

  const CheckpointStore& checkpoints() const { return checkpoints_; }
  std::filesystem::path model() const { return path_ / "model"; }
  std::filesystem::path adapter() const { return path_ / "adapter"; }
  std::filesystem::path metrics() const { return metrics_in(path_); }
  std::filesystem::path health() const { return health_in(path_); }
  std::filesystem::path experts() const { return experts_in(path_); }
  std::filesystem::path tensorboard() const { return path_ / "tensorboard"; }

  /// The newest whole checkpoint. With none, it refuses to let a fresh start replace a model or another program's
  /// files.
  ResumePoint find_resume_point() const;

  /// Refuses a disk with no room for one checkpoint, and warns of one that will fill.
  void require_space(int64_t checkpoint_bytes, int64_t keep) const;

  /// Readies the folder for the steps after `step`, and says which settings have changed. `fallen_to` is the later
  /// step that a lengthened run has come back from.
  void begin(int64_t step, std::optional<int64_t> fallen_to, const std::string& settings_toml) const;
  /// Joins the lists of the rows that cleaning dropped into dropped.jsonl, which is absent if there are none.
  void keep_dropped(std::span<const std::filesystem::path> lists) const;

 private:
  void take(bool resume);

  std::filesystem::path path_;
  std::optional<FileLock> lock_;
  CheckpointStore checkpoints_;
};

/// Opens a trained model. Checks a checkpoint's files, and warns of a run that has gone on since its model was written.
ModelFolder open_model(const std::filesystem::path& name, TokenizerUse use = TokenizerUse::needed);

}  // namespace octavo
