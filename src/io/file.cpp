#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "core/error.h"
#include "io/owner.h"
#include "io/staged_folder.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

/// Returns zero or the errno value.
int write_all(const Descriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return 0;
}

void sync_file(const Descriptor& file, const fs::path& path) {
  // EINVAL means that there is nothing to sync, as for a device, or a folder on some network file systems.
  if (fsync(file.get()) != 0 && errno != EINVAL) fail_to("write", path, errno);
}

void sync_and_close(Descriptor& file, const fs::path& path) {
  sync_file(file, path);
  if (close(file.release()) != 0 && errno != EINTR) fail_to("write", path, errno);
}

/// Standard output or standard error, if `path` leads to where that goes.
std::optional<int> stream_behind(const fs::path& path) {
  struct stat named {};
  if (stat(path.c_str(), &named) != 0) return std::nullopt;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open {};
    if (fstat(stream, &open) == 0 && open.st_dev == named.st_dev && open.st_ino == named.st_ino) return stream;
  }
  return std::nullopt;
}

}  // namespace

std::string read_file(const fs::path& path) {
  constexpr size_t kStep = size_t{1} << 16;
  FileReader reader(path);
  std::string text;
  for (size_t count = kStep; count == kStep;) {
    const size_t size = text.size();
    text.resize(size + kStep);
    count = reader.read(std::span(text).subspan(size));
    text.resize(size + count);
  }
  return text;
}

FileReader::FileReader(fs::path path) : path_(std::move(path)), file_(Descriptor::for_reading(path_)) {}

size_t FileReader::read(std::span<char> out) {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = ::read(file_.get(), out.data() + done, out.size() - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) reject_unreadable(path_, errno);
    if (count > 0) done += count;
  }
  return done;
}

void FileReader::seek(int64_t offset) {
  if (lseek(file_.get(), offset, SEEK_SET) < 0) reject_unreadable(path_, errno);
}

FileWriter::FileWriter(fs::path path) : path_(std::move(path)), file_(Descriptor::for_writing(path_, O_TRUNC)) {}

void FileWriter::write(std::span<const std::byte> bytes) {
  if (const int code = write_all(file_, bytes)) fail_to("write", path_, code);
}

void FileWriter::finish() { sync_and_close(file_, path_); }

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

fs::path temporary_beside(const fs::path& path) {
  return folder_of(path) / (std::string(kTemporaryPrefix) + owner_tag());
}

StagedFile::StagedFile(fs::path target) : target_(std::move(target)), staged_(temporary_beside(target_)) {
  occupy_standard_streams();
  file_ = Descriptor(open(staged_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file_.get() < 0) fail_to("write", target_, errno);
}

StagedFile::~StagedFile() { unlink(staged_.c_str()); }

void StagedFile::write(std::span<const std::byte> bytes) {
  if (const int code = write_all(file_, bytes)) fail_to("write", target_, code);
}

void StagedFile::commit() {
  sync_and_close(file_, target_);
  if (std::rename(staged_.c_str(), target_.c_str()) != 0) fail_to("write", target_, errno);
  sync_path(folder_of(target_));
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code absent;
  const fs::file_status own = fs::symlink_status(path_, absent);
  if (const std::optional<int> stream = stream_behind(path_)) {
    // Opening it again would write from the start, over what has been printed.
    file_ = Descriptor(fcntl(*stream, F_DUPFD_CLOEXEC, 0));
    is_stream_ = true;
  } else if (fs::exists(own) && !fs::is_regular_file(own)) {
    file_ = Descriptor::for_writing(path_, 0);
  } else {
    remove_abandoned(folder_of(path_));
    staged_.emplace(path_);
  }
}

void OutputFile::write_whole(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  if (staged_) {
    staged_->write(bytes);
    return staged_->commit();
  }
  // EINVAL: it is no plain file.
  if (!is_stream_ && ftruncate(file_.get(), 0) != 0 && errno != EINVAL) fail_to("write", path_, errno);
  if (const int code = write_all(file_, bytes)) fail_to("write", path_, code);
  sync_and_close(file_, path_);
}

void write_file_atomically(const fs::path& path, std::string_view text) {
  StagedFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

AppendFile::AppendFile(fs::path path) : path_(std::move(path)), file_(Descriptor::for_writing(path_, O_APPEND)) {}

void AppendFile::append(std::string_view text) {
  const off_t size = lseek(file_.get(), 0, SEEK_END);
  if (const int code = write_all(file_, std::as_bytes(std::span(text)))) {
    // If this fails too, the first error is still the one to report.
    [[maybe_unused]] const int ignored = ftruncate(file_.get(), size);
    fail_to("write", path_, code);
  }
}

void AppendFile::sync() { sync_file(file_, path_); }

void require_creatable_folder(const std::filesystem::path& path, std::string_view flag) {
  std::filesystem::path existing = std::filesystem::absolute(path);
  for (std::error_code ignored; !std::filesystem::exists(existing, ignored);) existing = existing.parent_path();
  if (!std::filesystem::is_directory(existing)) {
    reject("{} {}: {} is a file; name a folder", flag, path.string(), existing.string());
  }
  if (!std::filesystem::exists(path) && access(existing.c_str(), W_OK) != 0) {
    reject("{} {}: {} cannot be written to; name another folder, or change its permissions", flag, path.string(),
           existing.string());
  }
}

void create_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail_to("create the folder", path, error.value());
}

void sync_path(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) fail_to("write", path, errno);
  sync_file(file, path);
}

}  // namespace octavo
