#pragma once

#include "cli/train_flags.h"
#include "compare/comparison.h"

namespace octavo::cli {

/// What `compare` takes beyond the flags of `train`.
struct CompareOptions {
  /// Adds them.
  explicit CompareOptions(Flags& flags);

  /// The given flags that are `train`'s and that every run shares.
  static FlagValues shared_flags(const Flags& flags);

  int64_t seeds = 3;
  std::vector<std::string> recipes;
  bool no_repeat = false;
  std::vector<std::string> baselines;
  std::vector<std::string> candidates;
  ExamSettings exam;
  Limits limits;
};

/// As a run's run.toml has them.
TrainSettings settings_of_run(const std::filesystem::path& folder);

/// Of a run that has ended, in the precision that it ended in.
Entry entry_of_run(const std::filesystem::path& folder);

}  // namespace octavo::cli
