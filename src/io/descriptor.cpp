#include "io/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"

namespace octavo {
namespace {

std::string explain(int code) {
  const std::string cause = std::generic_category().message(code);
  switch (code) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return fmt::format("the disk is full, or a quota or size limit is reached ({}); free space, or use another disk",
                         cause);
    case ENOENT: return "no such file or folder; check the path";
    case EISDIR: return "it is a folder; name a file";
    case EEXIST:
    case ENOTDIR: return "a file stands where a folder should be; check the path";
    case EACCES:
    case EPERM: return "permission denied; change its permissions, or use another path";
    case EROFS: return "the file system is read-only; use a folder on another one";
    case ELOOP: return "its symbolic links form a loop; repair or remove them";
    case EMFILE: return "too many files are open; raise `ulimit -n`";
    default: return cause + "; check the path and its disk";
  }
}

}  // namespace

Descriptor Descriptor::for_reading(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) reject_unreadable(path, errno);
  if (S_ISDIR(status.st_mode)) reject_unreadable(path, EISDIR);
  return file;
}

Descriptor Descriptor::for_writing(const std::filesystem::path& path, int flags) {
  occupy_standard_streams();  // a program that embeds Octavo may close one at any time
  Descriptor file(open(path.c_str(), flags | O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_to("write", path, errno);
  return file;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void occupy_standard_streams() {
  for (;;) {
    Descriptor null(open("/dev/null", O_RDWR));
    if (null.get() < 0 || null.get() > STDERR_FILENO) return;
    null.release();
  }
}

void reject_unreadable(const std::filesystem::path& path, int code) {
  reject("cannot read {}: {}", path.string(), explain(code));
}

void fail_to(std::string_view verb, const std::filesystem::path& path, int code) {
  fail("cannot {} {}: {}", verb, path.string(), explain(code));
}

}  // namespace octavo
