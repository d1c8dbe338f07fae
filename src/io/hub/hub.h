#pragma once

// Files of the Hugging Face hub, through its standard cache.

#include <optional>
#include <set>

#include "core/error.h"
#include "io/hub/hub_cache.h"
#include "io/hub/hub_http.h"

namespace octavo {

struct HubName {
  std::string repo;
  std::string revision;  ///< a branch, a tag or a commit
  bool is_data_set = false;
};

/// Reads "owner/name" or "name", either with "@revision". Nothing if the hub would allow no such name.
std::optional<HubName> parse_hub_name(std::string_view text);

struct HubFile {
  std::string name;  ///< for messages
  std::string path;  ///< after the endpoint
  std::string etag;  ///< the SHA-256 of a large file
  int64_t size = 0;
};

/// Makes `blob` appear whole and checked, showing progress. What arrives is kept beside it in a file of this process's
/// own, which a later call goes on from. The caller holds the blob's lock.
void download(HubHttp& http, const HubFile& file, const std::filesystem::path& blob);

/// Nothing shows that the name is a repository's at all. The message is a clause that says why, with the remedy.
class UnknownHubRepo : public InputError {
 public:
  using InputError::InputError;
};

/// One commit of a repository. If the hub cannot be asked, the cache stands in for it.
class HubRepo {
 public:
  explicit HubRepo(HubName name);

  /// Puts a file of the repository into folder(). Returns false if there is no such file. `before_download`
  /// may throw to prevent one.
  bool fetch(const std::string& file, const std::function<void()>& before_download = {});
  /// The same answer, without the download.
  bool has(const std::string& file);

  /// The hub's JSON description of the commit, which lists its files. Call it first.
  std::string fetch_listing();

  const std::string& commit() const { return commit_; }
  /// Valid once a file has been fetched.
  std::filesystem::path folder() const { return cache_.snapshot(commit_); }

  /// Makes the revision mean this commit offline. Call it last, so that a broken download leaves the old one in use.
  void record_revision() const { cache_.record_commit(name_.revision, commit_); }
  bool has_recorded_revision() const { return !cache_.commit_of(name_.revision).empty(); }

  /// "owner/name on the hub"
  std::string describe() const;
  [[noreturn]] void refuse_missing(std::string_view file) const;

 private:
  bool is_cached(const std::string& file) const;
  /// Nothing if the file is absent, or if only the cache can answer.
  std::optional<HubFile> look_up(const std::string& file);
  HubReply ask(const std::string& file);
  std::string path_of(const std::string& file) const;
  std::string explain(const HubReply& reply) const;
  void use_cache_alone(const std::string& cause);

  HubName name_;
  HubSettings settings_;
  HubCache cache_;
  HubHttp http_;
  std::string commit_;    ///< empty until it is known
  bool reached_ = false;  ///< the hub has shown that it has this commit
  std::set<std::string> absent_;
};

}  // namespace octavo
