#pragma once

#include <filesystem>
#include <optional>
#include <utility>

#include "io/descriptor.h"

namespace octavo {

/// An exclusive lock, which ends with this object or with its process, however that dies. The file is created if
/// need be, and stays: removing it would let two processes lock two files of one name.
class FileLock {
 public:
  /// Gives nothing if the lock is held, even by this process.
  static std::optional<FileLock> try_acquire(const std::filesystem::path& path);
  /// Waits for the lock.
  static FileLock acquire(const std::filesystem::path& path);

 private:
  explicit FileLock(Descriptor file) : file_(std::move(file)) {}

  Descriptor file_;
};

}  // namespace octavo
