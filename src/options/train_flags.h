#pragma once

#include "options/data_flags.h"
#include "train/settings.h"

namespace octavo {

Usage train_usage();

/// The flags of a training run, which the command line and the C++ API share.
class TrainFlags {
 public:
  /// Keeps references to both.
  TrainFlags(Flags& flags, TrainSettings& settings);

  Flags& flags() { return flags_; }
  /// Call once they are read. Adds those of a run that is resumed, and refuses what is missing.
  void finish();

  DataFlags& data() { return data_; }
  bool dry_run() const { return data_.dry_run(); }
  /// Of the settings as they are now.
  std::string run_toml() const;

 private:
  TrainSettings& settings_;
  Flags& flags_;
  DataFlags data_;
};

}  // namespace octavo
