#pragma once

#include "compare/comparison.h"
#include "options/train_flags.h"

namespace octavo {

/// A BF16 run has no use for these, and so serves whatever they are.
constexpr std::string_view kFp8Flags =
    " bf16-first bf16-last bf16-layers all-fp8 head-precision amax-history amax-rule margin fp8-format "
    "fast-accumulation "
    "attention-precision swiglu-precision moment-precision weight-layouts health-every ";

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
  std::filesystem::path choices;
  EvalSuiteSettings suite;
  Limits limits;
};

/// As a run's run.toml has them.
TrainSettings settings_of_run(const std::filesystem::path& folder);

/// Of a run that has ended, in the precision that it ended in.
Entry entry_of_run(const std::filesystem::path& folder);

}  // namespace octavo
