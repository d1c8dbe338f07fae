#include <openssl/evp.h>

#include <array>
#include <chrono>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "io/file.h"
#include "io/hub/hub.h"
#include "io/owner.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

/// In a row, with no byte gained.
constexpr int kMostFailures = 5;

std::string sha256_of_file(const fs::path& path) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr) != 1) fail("OpenSSL offers no SHA-256");
  FileReader reader(path);
  std::vector<char> buffer(size_t{1} << 20);
  while (const size_t count = reader.read(buffer)) EVP_DigestUpdate(state.get(), buffer.data(), count);
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(state.get(), digest.data(), nullptr);
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

/// The etag of a small file is whatever the server makes it, so only its size is checked.
bool has_sha256(const HubFile& file) { return file.etag.size() == 64; }

int64_t size_or_zero(const fs::path& path) {
  std::error_code absent;
  const uintmax_t size = fs::file_size(path, absent);
  return absent ? 0 : static_cast<int64_t>(size);
}

/// Starts a file of this process's own from the longest that an earlier download left. It copies, because
/// huggingface_hub may be appending to `shared` at this moment where flock does not keep it out.
fs::path take_over_partial(const HubFile& file, const fs::path& blob, const fs::path& shared) {
  const std::string prefix = blob.filename().string() + ".octavo-";
  std::vector<fs::path> earlier(fs::directory_iterator(blob.parent_path()), {});
  std::erase_if(earlier, [&](const fs::path& path) { return !path.filename().string().starts_with(prefix); });
  fs::path longest = shared;
  for (const fs::path& path : earlier) {
    if (size_or_zero(path) > size_or_zero(longest)) longest = path;
  }
  fs::path own = blob.parent_path() / (prefix + owner_tag() + ".incomplete");
  std::error_code ignored;  // the hub has whatever cannot be copied
  if (has_sha256(file)) fs::copy_file(longest, own, ignored);
  for (const fs::path& path : earlier) fs::remove(path, ignored);
  return own;
}

/// A file that grows to its size, over as many requests as that takes.
class Partial {
 public:
  Partial(const HubFile& file, const fs::path& path)
      : file_(file), path_(path), out_(path), size_(static_cast<int64_t>(fs::file_size(path))) {
    if (size_ > file.size) restart();
  }

  int64_t size() const { return size_; }

  void restart() {
    fs::resize_file(path_, 0);
    size_ = 0;
  }

  void complete(HubHttp& http) {
    note("{} {} ({}).", size_ > 0 ? "Resuming" : "Downloading", file_.name, format_bytes(file_.size));
    for (Retries retries(kMostFailures); size_ < file_.size;) {
      const int64_t before = size_;
      const HubReply reply = request(http);
      if (size_ > before) {
        retries = Retries(kMostFailures);
      } else if (!(reply.is_transient() || reply.is_success()) || !retries.wait_after(reply)) {
        fail("the download of {} stopped at {} of {} ({}); run the command again to resume it", file_.name,
             format_bytes(size_), format_bytes(file_.size), reply.describe());
      }
    }
    out_.sync();
  }

 private:
  HubReply request(HubHttp& http) {
    const std::string range = fmt::format("bytes {}-", size_);
    int64_t known = size_;  // a server that ignores the range sends these bytes again
    return http.get(file_.path, size_, [&](const HubReply& reply, std::string_view bytes) {
      if (reply.status != 206) {
        const int64_t skipped = std::min(known, std::ssize(bytes));
        bytes.remove_prefix(skipped);
        known -= skipped;
      }
      if ((reply.status == 206 && !reply.header("content-range").starts_with(range)) ||
          size_ + std::ssize(bytes) > file_.size) {
        restart();
        fail("the hub sent other bytes of {} than it announced; try again, and check any proxy or mirror", file_.name);
      }
      out_.append(bytes);
      size_ += std::ssize(bytes);
      show_progress();
    });
  }

  void show_progress() {
    const bool is_due = Clock::now() - last_line_ > std::chrono::milliseconds(log_is_terminal() ? 200 : 10'000);
    if (!is_due && !(has_lines_ && size_ == file_.size)) return;
    last_line_ = Clock::now();
    has_lines_ = true;
    log_progress(
        fmt::format("  {} of {} ({}%)", format_bytes(size_), format_bytes(file_.size), 100 * size_ / file_.size));
  }

  const HubFile& file_;
  fs::path path_;
  AppendFile out_;
  int64_t size_;
  Clock::time_point last_line_ = Clock::now();
  bool has_lines_ = false;
};

}  // namespace

void download(HubHttp& http, const HubFile& file, const fs::path& blob) {
  const fs::path shared = blob.string() + ".incomplete";
  const int64_t shared_size = size_or_zero(shared);
  const fs::path path = take_over_partial(file, blob, shared);
  Partial partial(file, path);
  // What an earlier process left may be damaged, and that is no reason to give up.
  for (bool resumed = partial.size() > 0;; resumed = false) {
    partial.complete(http);
    keep_progress_line();
    if (!has_sha256(file) || sha256_of_file(path) == file.etag) break;
    partial.restart();
    if (!resumed) fail("{} arrived damaged: it fails its SHA-256; try again, and check any proxy or mirror", file.name);
  }
  fs::rename(path, blob);
  // One that has grown meanwhile has a writer.
  if (std::error_code ignored; shared_size > 0 && size_or_zero(shared) == shared_size) fs::remove(shared, ignored);
}

}  // namespace octavo
