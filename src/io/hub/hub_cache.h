#pragma once

#include <filesystem>
#include <string>

#include "io/lock.h"

namespace octavo {

bool is_commit(std::string_view text);

/// One repository's part of the cache, laid out as the hub's own client does, so that each uses what the other fetched.
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, std::string repo, bool is_data_set);

  /// The commit that a branch or tag last stood for. Empty if it is not known.
  std::string commit_of(const std::string& revision) const;
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  bool is_known_absent(const std::string& commit, const std::string& file) const;

  /// Octavo's addition: the list of a commit's files.
  std::filesystem::path listing(const std::string& commit) const { return folder_ / ".octavo" / (commit + ".json"); }

  // These only save later requests, so they pass over a cache that cannot be written to.
  void record_commit(const std::string& revision, const std::string& commit) const;
  void record_listing(const std::string& commit, std::string_view text) const;
  void record_absent(const std::string& commit, const std::string& file) const;

  /// Waits until no other process is fetching the blob.
  FileLock lock_blob(const std::string& etag) const;
  /// Makes a blob a file of a snapshot.
  void link(const std::string& etag, const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace octavo
