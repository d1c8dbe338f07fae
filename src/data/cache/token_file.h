#pragma once

// The file of token ids in the cache. docs/data.md gives its layout.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/checksum.h"
#include "io/file.h"
#include "io/mapped_file.h"

namespace octavo {

/// The file appears only when it is finished.
class TokenFileWriter {
 public:
  TokenFileWriter(const std::filesystem::path& path, int32_t vocabulary_size);

  void add(std::span<const int32_t> ids);
  void finish(int64_t text_bytes);

 private:
  void end_block();

  StagedFile file_;
  uint32_t id_bytes_;
  std::vector<int32_t> block_;
  std::vector<std::byte> pending_;  ///< finished blocks that are not yet written
  int64_t size_ = 0;                ///< ids in finished blocks
  Checksum fingerprint_;
};

class TokenFile {
 public:
  /// Gives nothing if the file's length, header or footer is wrong. It reads no ids.
  static std::optional<TokenFile> open(const std::filesystem::path& path);

  int64_t size() const { return size_; }
  int64_t text_bytes() const { return text_bytes_; }
  const std::string& fingerprint() const { return fingerprint_; }

  /// Checks every block of a small file, and a few of a large one, so that the time is bounded.
  bool looks_whole() const;
  /// False if a block that holds any of these ids is damaged.
  [[nodiscard]] bool read(int64_t first, std::span<int32_t> out) const;
  /// Checks nothing.
  void read_unchecked(int64_t first, std::span<int32_t> out) const;

 private:
  explicit TokenFile(MappedFile file) : file_(std::move(file)) {}

  /// Its ids, which its checksum follows.
  std::span<const std::byte> block(int64_t index) const;
  bool is_whole(int64_t index) const;

  MappedFile file_;
  int64_t id_bytes_ = 0;
  int64_t size_ = 0;
  int64_t text_bytes_ = 0;
  std::string fingerprint_;
};

}  // namespace octavo
