#pragma once

// Files whose errors name the file, the cause and the remedy. Reading throws InputError and writing throws Error.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "io/descriptor.h"

namespace octavo {

std::string read_file(const std::filesystem::path& path);

class FileReader {
 public:
  explicit FileReader(std::filesystem::path path);

  /// Returns less than `out.size()` only at the end of the file.
  size_t read(std::span<char> out);
  void seek(int64_t offset);

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

/// Creates or empties a file. It has no buffer, so write large pieces.
class FileWriter {
 public:
  explicit FileWriter(std::filesystem::path path);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Syncs and closes. Some file systems report a full disk only here.
  void finish();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

/// Starts the hidden names of things that are not whole yet, or not any more.
constexpr std::string_view kTemporaryPrefix = ".octavo-tmp-";

/// The folder that holds `path`, which is "." for a bare name.
std::filesystem::path folder_of(const std::filesystem::path& path);

/// An unused name in the same folder, so that a rename never crosses file systems. It names its owner.
std::filesystem::path temporary_beside(const std::filesystem::path& path);

/// A file that appears whole or not at all. Until commit() it is a hidden sibling, which the destructor removes.
class StagedFile {
 public:
  explicit StagedFile(std::filesystem::path target);
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path staged_;
  Descriptor file_;
};

/// A result that goes where a user says. A plain file appears whole or not at all, and a link, a pipe or a device is
/// written through. It is opened at once, so that a bad path wastes no work.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  void write_whole(std::string_view text);

 private:
  std::filesystem::path path_;
  std::optional<StagedFile> staged_;
  Descriptor file_;
  bool is_stream_ = false;  ///< standard output or error, which is added to
};

void write_file_atomically(const std::filesystem::path& path, std::string_view text);

/// A log with one writer, created if need be.
class AppendFile {
 public:
  explicit AppendFile(std::filesystem::path path);

  /// On failure the file is cut back, so that no half line stays.
  void append(std::string_view text);
  void sync();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

/// Refuses, in the name of `flag`, a path that is no folder and could not be made one.
void require_creatable_folder(const std::filesystem::path& path, std::string_view flag);

/// Creates a folder and its parents, unless they exist.
void create_folder(const std::filesystem::path& path);

/// Waits until a file's bytes, or a folder's entries, are on the disk.
void sync_path(const std::filesystem::path& path);

}  // namespace octavo
