#include "data/cache/corpus_version.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "core/error.h"
#include "io/checksum.h"
#include "io/descriptor.h"

namespace octavo {
namespace {

using std::chrono::system_clock;

constexpr int64_t kMaxBytesKnownByContents = int64_t{256} << 20;
constexpr size_t kMaxFilesKnownByContents = 10'000;
/// FAT's, the coarsest there is.
constexpr std::chrono::seconds kLongestTick{2};

}  // namespace

CorpusVersion::CorpusVersion(const Corpus& corpus) {
  const bool small = corpus.bytes() <= kMaxBytesKnownByContents && corpus.files().size() <= kMaxFilesKnownByContents;
  const auto describe = [&](const CorpusFile& file) {
    if (small) return checksum_of_file(file.path);
    struct stat status {};
    if (stat(file.path.c_str(), &status) != 0) reject_unreadable(file.path, errno);
    last_change_ = std::max(last_change_, system_clock::from_time_t(status.st_ctim.tv_sec + 1));
    // Programs can set the modification time back, as `cp -p` does, but not the change time.
    return fmt::format("{} {} {}.{} {}.{}", std::filesystem::absolute(file.path).lexically_normal().string(),
                       status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                       status.st_ctim.tv_nsec);
  };
  Checksum checksum;
  for (const CorpusFile& file : corpus.files()) {
    const std::string line = describe(file) + '\n';
    checksum.add(line);
    stamps_.push_back(short_checksum(std::as_bytes(std::span(line))));
  }
  hex_ = checksum.hex();
}

void CorpusVersion::wait_until_edits_show() const {
  // A file server's clock may be ahead of ours.
  std::this_thread::sleep_until(std::min(last_change_, system_clock::now()) + kLongestTick);
}

void CorpusVersion::check_unchanged(const Corpus& corpus) const {
  const CorpusVersion now(corpus);
  const auto changed = std::ranges::mismatch(stamps_, now.stamps_).in1;
  if (changed == stamps_.end()) return;
  reject("{} changed while it was being tokenized; start again once nothing writes to it",
         corpus.files()[changed - stamps_.begin()].path);
}

}  // namespace octavo
