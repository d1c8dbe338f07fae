#pragma once

#include <filesystem>

#include "io/owner.h"

namespace octavo {

/// A folder that appears whole or not at all. Until commit() it is a hidden sibling, which the destructor removes.
class StagedFolder {
 public:
  /// Creates the target's parent if need be.
  explicit StagedFolder(const std::filesystem::path& target);
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  /// Where to write the files.
  const std::filesystem::path& path() const { return staged_; }

  /// Syncs everything in the folder and gives it the target's name, in place of any folder of that name.
  void commit();
  /// Moves the files into the target's parent instead, which thus stays the same folder. `last` appears after the rest.
  void commit_into_parent(const std::filesystem::path& last);

 private:
  std::filesystem::path target_;
  std::filesystem::path staged_;
  Heartbeat heartbeat_;
};

/// No half-deleted folder is ever seen under this name. A missing folder is no error.
void remove_folder_atomically(const std::filesystem::path& path);

/// Removes the hidden temporaries that a killed process left in `parent`, and puts back a folder that it had moved
/// aside but not yet replaced. The caller holds the folder's lock, or this would take a live process's files.
void remove_leftovers(const std::filesystem::path& parent);

/// The same for a folder that has no lock: it removes only the temporaries of processes that have ended.
void remove_abandoned(const std::filesystem::path& parent);

}  // namespace octavo
