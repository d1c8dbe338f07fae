#pragma once

#include "data/settings.h"
#include "options/flags.h"

namespace octavo {

/// For every command that reads the user's text.
void add_encoding_flag(Flags& flags, std::string& encoding);

/// The flags that say what data there is, and how to read it.
class DataFlags {
 public:
  /// Keeps references to both.
  DataFlags(Flags& flags, DataSettings& settings);

  /// Call once every flag is read. Refuses those that do not go together, and completes the settings.
  void finish(bool may_lack_target = false);

  bool dry_run() const { return dry_run_; }

 private:
  const Flags& flags_;
  DataSettings& settings_;
  std::vector<std::string> columns_;
  bool dry_run_ = false;
};

}  // namespace octavo
