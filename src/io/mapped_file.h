#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <utility>

namespace octavo {

/// A whole file, mapped for reading. The bytes stay where they are if this is moved or the file is removed.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

  /// Turns off read-ahead, which would fetch megabytes for each small read of a file larger than memory.
  void expect_random_reads() const;

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace octavo
