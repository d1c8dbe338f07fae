#pragma once

#include "train/checkpoints/checkpoint.h"

namespace octavo {

/// The checkpoints of one run, as folders named step-N.
class CheckpointStore {
 public:
  struct Found {
    std::filesystem::path folder;
    RunState state;
  };

  explicit CheckpointStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path path_of(int64_t step) const;

  /// Up to `last_step`. Warns of the damaged ones that it passes over, and changes nothing. All ranks call it.
  std::optional<Found> newest_whole(int64_t last_step = INT64_MAX) const;

  /// Renames those past `step`, which are damaged, so that new ones neither replace them nor count them as safe.
  /// Copies of `companions` go beside the newest of them.
  void set_aside_after(int64_t step, std::vector<std::filesystem::path> companions) const;

  /// Removes those past `step`, but for the newest, which takes the place of the folder `abandoned`.
  void abandon_after(int64_t step) const;

  /// The same, where the newest stays for good as fallen-step-N, with a copy of the log beside it.
  void leave_fall(int64_t step, const std::filesystem::path& log) const;

  /// Removes all but the last `keep`, and the state's best, healthy and held ones.
  void prune(int64_t keep, const RunState& state) const;

  /// Newest first.
  std::vector<int64_t> steps() const;

 private:
  std::optional<Found> find_whole(int64_t last_step) const;
  /// KIND-step-N, with a number after it if that is taken.
  std::filesystem::path free_name(std::string_view kind, int64_t step) const;
  /// Removes those past `step`, but for the newest, which takes the place of `kept`.
  void keep_only_newest_after(int64_t step, const std::filesystem::path& kept) const;

  std::filesystem::path folder_;
};

/// Where a run continues from, if anywhere.
using ResumePoint = std::optional<CheckpointStore::Found>;

}  // namespace octavo
