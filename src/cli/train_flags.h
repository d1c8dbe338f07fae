#pragma once

#include "cli/data_flags.h"
#include "train/settings.h"

namespace octavo::cli {

/// The flags of a training run, which the command line and the C++ API share.
class TrainFlags {
 public:
  /// Keeps a reference.
  explicit TrainFlags(TrainSettings& settings);
  /// For another command that takes them too.
  TrainFlags(TrainSettings& settings, Flags flags);

  Flags& flags() { return flags_; }
  /// Call once they are read. Adds those of a run that is resumed, and refuses what is missing.
  void finish();

  DataFlags& data() { return data_; }
  bool dry_run() const { return data_.dry_run(); }
  /// Of the settings as they are now.
  std::string run_toml() const;

 private:
  TrainSettings& settings_;
  Flags flags_;
  DataFlags data_;
};

}  // namespace octavo::cli
