#include "io/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "core/error.h"
#include "io/descriptor.h"

namespace octavo {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const Descriptor file = Descriptor::for_reading(path);
  struct stat status {};
  if (fstat(file.get(), &status) != 0) reject_unreadable(path, errno);
  if (!S_ISREG(status.st_mode)) reject("{} is a pipe or a device; save its contents to a file first", path.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;  // mmap refuses a length of zero
  const void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) fail_to("map", path, errno);
  bytes_ = {static_cast<const std::byte*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::expect_random_reads() const {
  if (!bytes_.empty()) madvise(const_cast<std::byte*>(bytes_.data()), bytes_.size(), MADV_RANDOM);
}

}  // namespace octavo
