#pragma once

#include "train/checkpoint.h"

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

  /// Warns of the damaged ones that it passes over. Changes nothing.
  std::optional<Found> newest_whole() const;

  /// Renames those past `step`, which are damaged, so that new ones neither replace them nor count them as safe.
  void set_aside_after(int64_t step) const;

  /// Removes all but the last `keep` and the best.
  void prune(int64_t keep, const std::optional<BestValidation>& best) const;

 private:
  /// Newest first.
  std::vector<int64_t> steps() const;

  std::filesystem::path folder_;
};

}  // namespace octavo
