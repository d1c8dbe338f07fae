#include "io/hub/hub_cache.h"

#include "core/error.h"
#include "io/file.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

void write_if_possible(const fs::path& file, std::string_view text) {
  try {
    create_folder(file.parent_path());
    write_file_atomically(file, text);
  } catch (const Error&) {
    return;
  }
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubCache::HubCache(const fs::path& root, std::string repo, bool is_data_set) {
  if (const size_t slash = repo.find('/'); slash != std::string::npos) repo.replace(slash, 1, "--");
  folder_ = root / ((is_data_set ? "datasets--" : "models--") + repo);
  locks_ = root / ".locks" / folder_.filename();
}

std::string HubCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path file = folder_ / "refs" / revision;
  std::error_code ignored;
  const std::string commit = fs::is_regular_file(file, ignored) ? read_file(file).substr(0, 40) : "";
  return is_commit(commit) ? commit : "";
}

bool HubCache::is_known_absent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void HubCache::record_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) write_if_possible(folder_ / "refs" / revision, commit);
}

void HubCache::record_listing(const std::string& commit, std::string_view text) const {
  write_if_possible(listing(commit), text);
}

void HubCache::record_absent(const std::string& commit, const std::string& file) const {
  write_if_possible(folder_ / ".no_exist" / commit / file, "");
}

FileLock HubCache::lock_blob(const std::string& etag) const {
  create_folder(locks_);
  create_folder(blob(etag).parent_path());
  return FileLock::acquire(locks_ / (etag + ".lock"),
                           fmt::format("Waiting for another process, which is downloading into {}.", folder_.string()));
}

void HubCache::link(const std::string& etag, const std::string& commit, const std::string& file) const {
  const fs::path target = snapshot(commit) / file;
  create_folder(target.parent_path());
  const fs::path staged = temporary_beside(target);
  std::error_code no_links;
  fs::create_symlink(blob(etag).lexically_relative(target.parent_path()), staged, no_links);
  fs::rename(no_links ? blob(etag) : staged, target);
}

}  // namespace octavo
