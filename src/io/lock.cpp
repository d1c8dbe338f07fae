#include "io/lock.h"

#include <sys/file.h>

#include <cerrno>

namespace octavo {

std::optional<FileLock> FileLock::try_acquire(const std::filesystem::path& path) {
  Descriptor file = Descriptor::for_writing(path, 0);
  if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) return FileLock(std::move(file));
  if (errno != EWOULDBLOCK) fail_to("lock", path, errno);
  return std::nullopt;
}

FileLock FileLock::acquire(const std::filesystem::path& path) {
  Descriptor file = Descriptor::for_writing(path, 0);
  while (flock(file.get(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_to("lock", path, errno);
  }
  return FileLock(std::move(file));
}

}  // namespace octavo
