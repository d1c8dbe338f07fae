#include "io/zip.h"

#include <zip.h>

#include <cstdlib>
#include <cstring>
#include <tuple>

#include "core/error.h"
#include "core/log.h"

namespace octavo {
namespace {

[[noreturn]] void refuse_archive(std::string_view cause) {
  reject("it is damaged, has a password, or is not what its name says ({}); save it again", cause);
}

zip_stat_t stat_of(zip_t* archive, size_t entry) {
  zip_stat_t status;
  if (zip_stat_index(archive, entry, 0, &status) != 0) refuse_archive(zip_strerror(archive));
  return status;
}

}  // namespace

ZipArchive::Open ZipArchive::open(bool for_writing) const {
  // As it writes, libzip 1.7 frees even bytes that were only lent to it.
  std::unique_ptr<void, decltype(&std::free)> copy(for_writing ? std::malloc(bytes_.size()) : nullptr, std::free);
  if (for_writing && !copy) throw std::bad_alloc();
  const void* data = copy ? std::memcpy(copy.get(), bytes_.data(), bytes_.size()) : bytes_.data();
  Open open{{zip_source_buffer_create(data, bytes_.size(), for_writing ? 1 : 0, nullptr), zip_source_free},
            {nullptr, zip_discard}};
  if (!open.source) throw std::bad_alloc();
  std::ignore = copy.release();
  zip_error_t error;
  zip_error_init(&error);
  open.archive.reset(zip_open_from_source(open.source.get(), 0, &error));
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!open.archive) refuse_archive(cause);
  zip_source_keep(open.source.get());  // the archive has taken the first reference
  return open;
}

ZipArchive::ZipArchive(std::string bytes) : bytes_(std::move(bytes)), reading_(open(false)) {
  const int64_t count = zip_get_num_entries(reading_.archive.get(), 0);
  if (count > kMostEntries) reject("it has over {} parts; divide it", format_count(kMostEntries));
  uint64_t room = kMostUnpackedBytes;
  for (int64_t entry = 0; entry < count; ++entry) {
    const zip_stat_t status = stat_of(reading_.archive.get(), entry);
    if (status.size > room) reject("it unpacks to over {}; divide it", format_bytes(kMostUnpackedBytes));
    room -= status.size;
    names_.emplace_back(status.name);
  }
}

std::string ZipArchive::read(size_t entry, int64_t most_bytes) const {
  zip_t* archive = reading_.archive.get();
  const auto size = static_cast<int64_t>(stat_of(archive, entry).size);
  if (size > most_bytes) reject("its text unpacks to too much; divide it");
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, entry, 0), zip_fclose);
  if (!file) refuse_archive(zip_strerror(archive));
  std::string content(size, '\0');
  char beyond = 0;  // reading past the end checks the size and the CRC
  if (zip_fread(file.get(), content.data(), size) != size || zip_fread(file.get(), &beyond, 1) != 0)
    refuse_archive("a part does not unpack to what it declares");
  return content;
}

std::string ZipArchive::with_entries(const std::map<size_t, std::string>& replaced) const {
  Open writing = open(true);
  zip_t* archive = writing.archive.get();
  for (const auto& [entry, content] : replaced) {
    std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> source(
        zip_source_buffer(archive, content.data(), content.size(), 0), zip_source_free);
    if (!source || zip_file_replace(archive, entry, source.get(), 0) != 0) refuse_archive(zip_strerror(archive));
    std::ignore = source.release();
  }
  if (zip_close(archive) != 0) refuse_archive(zip_strerror(archive));
  std::ignore = writing.archive.release();

  zip_stat_t status;
  zip_source_t* written = writing.source.get();
  if (zip_source_stat(written, &status) != 0 || zip_source_open(written) != 0) fail("cannot write the archive");
  std::string bytes(status.size, '\0');
  const bool is_whole = zip_source_read(written, bytes.data(), bytes.size()) == std::ssize(bytes);
  zip_source_close(written);
  if (!is_whole) fail("cannot write the archive");
  return bytes;
}

}  // namespace octavo
