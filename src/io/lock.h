#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "io/descriptor.h"

namespace octavo {

/// An exclusive lock, which ends with this object or with its process, however that dies. The file is created if
/// need be, and stays: removing it would let two processes lock two files of one name.
///
/// Cluster file systems may have no flock, or one that holds only within a machine. So the holder also keeps a claim
/// beside the file, which says who it is.
class FileLock {
 public:
  /// Gives nothing if the lock is held, even by this process.
  static std::optional<FileLock> try_acquire(const std::filesystem::path& path);
  /// Waits for the lock, and if it has to, logs `waiting_note` once.
  static FileLock acquire(const std::filesystem::path& path, std::string_view waiting_note = {});

 private:
  class Claim;

  FileLock(Descriptor file, std::shared_ptr<Claim> claim) : file_(std::move(file)), claim_(std::move(claim)) {}

  Descriptor file_;
  std::shared_ptr<Claim> claim_;
};

}  // namespace octavo
