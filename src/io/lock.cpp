#include "io/lock.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "core/log.h"
#include "io/file.h"
#include "io/owner.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr int kMostCollisions = 5;

/// At random, so that two processes that came at the same moment do not do so again.
void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(10 + std::random_device()() % 90)); }

std::string claim_prefix(const fs::path& lock) { return ".octavo-claim-" + lock.filename().string() + "-"; }

/// Removes those whose owners have ended.
bool has_live_claim(const fs::path& lock, const fs::path& own = {}) {
  const std::string prefix = claim_prefix(lock);
  for (const fs::path& entry : fs::directory_iterator(folder_of(lock))) {
    if (!entry.filename().string().starts_with(prefix) || entry == own) continue;
    if (is_in_use(entry)) return true;
    unlink(entry.c_str());
  }
  return false;
}

}  // namespace

class FileLock::Claim {
 public:
  explicit Claim(const fs::path& lock) : path_(folder_of(lock) / (claim_prefix(lock) + owner_tag())), beat_(path_) {
    Descriptor::for_writing(path_, 0);
  }
  ~Claim() { unlink(path_.c_str()); }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  Heartbeat beat_;
};

std::optional<FileLock> FileLock::try_acquire(const fs::path& path) {
  Descriptor file = Descriptor::for_writing(path, 0);
  // This keeps out other programs, such as huggingface_hub. Any other error means that there is no flock here.
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  // Each process claims first and looks second, so of two at once at least one sees the other, and steps back.
  for (int attempt = 0; attempt < kMostCollisions && !has_live_claim(path); ++attempt) {
    if (auto claim = std::make_shared<Claim>(path); !has_live_claim(path, claim->path()))
      return FileLock(std::move(file), std::move(claim));
    pause_briefly();
  }
  return std::nullopt;
}

FileLock FileLock::acquire(const fs::path& path, std::string_view waiting_note) {
  for (;; pause_briefly()) {
    if (std::optional<FileLock> lock = try_acquire(path)) return std::move(*lock);
    if (!waiting_note.empty()) log_line(std::exchange(waiting_note, {}));
  }
}

}  // namespace octavo
