#include "io/hub/hub.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/log.h"
#include "io/file.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr int kMostAttempts = 4;

/// Safe as a file's name and in a URL.
bool is_plain_word(std::string_view word) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || byte == '_' || byte == '-' || byte == '.';
  };
  return !word.empty() && word.size() <= 128 && std::ranges::all_of(word, is_plain) && !word.starts_with('.') &&
         word.find("..") == std::string_view::npos;
}

bool is_plain_path(std::string_view path) {
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    if (!is_plain_word(path.substr(0, slash))) return false;
    path.remove_prefix(slash + 1);
  }
  return is_plain_word(path);
}

/// For a file that lies on another host, the hub's redirect describes it.
std::string linked_header(const HubReply& reply, const char* linked, const char* own) {
  return reply.header(reply.header(linked).empty() ? own : linked);
}

std::string etag_of(const HubReply& reply) {
  std::string etag = linked_header(reply, "x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

/// Negative if there is none.
int64_t size_of_file(const HubReply& reply) {
  const std::string text = linked_header(reply, "x-linked-size", "content-length");
  int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size < int64_t{1} << 50 ? size : -1;
}

bool is_redirect(const HubReply& reply) { return reply.fault.empty() && reply.status / 100 == 3; }

/// A mirror may leave out the code, and then a missing file looks like a missing repository.
bool is_absent_file(const HubReply& reply) {
  const std::string code = reply.header("x-error-code");
  return reply.status == 404 && (code.empty() || code == "EntryNotFound");
}

}  // namespace

std::optional<HubName> parse_hub_name(std::string_view text) {
  const size_t at = text.find('@');
  HubName name{std::string(text.substr(0, at)),
               std::string(at == std::string_view::npos ? "main" : text.substr(at + 1))};
  // The cache writes the slash as two dashes.
  if (std::ranges::count(name.repo, '/') > 1 || name.repo.find("--") != std::string::npos) return {};
  if (!is_plain_path(name.repo) || !is_plain_path(name.revision)) return {};
  return name;
}

HubRepo::HubRepo(HubName name)
    : name_(std::move(name)),
      settings_(HubSettings::from_environment()),
      cache_(settings_.cache, name_.repo, name_.is_data_set),
      http_(settings_),
      commit_(is_commit(name_.revision) ? name_.revision : "") {
  if (settings_.offline) use_cache_alone("HF_HUB_OFFLINE is set; unset it to download from the hub");
}

bool HubRepo::fetch(const std::string& file, const std::function<void()>& before_download) {
  if (const std::optional<HubFile> remote = look_up(file); remote && !is_cached(file)) {
    if (before_download) before_download();
    const FileLock lock = cache_.lock_blob(remote->etag);
    if (is_cached(file)) return true;
    const fs::path blob = cache_.blob(remote->etag);
    if (std::error_code absent; fs::file_size(blob, absent) != static_cast<uintmax_t>(remote->size))
      download(http_, *remote, blob);
    cache_.link(remote->etag, commit_, file);
  }
  return is_cached(file);
}

std::string HubRepo::fetch_listing() {
  constexpr size_t kLongest = size_t{64} << 20;
  for (Retries retries(kMostAttempts);
       !settings_.offline && (commit_.empty() || !fs::exists(cache_.listing(commit_)));) {
    std::string text;
    const HubReply reply =
        http_.get(fmt::format("/api/{}/{}/revision/{}", name_.is_data_set ? "datasets" : "models", name_.repo,
                              escape_url(name_.revision)),
                  0, [&](const HubReply& /*so_far*/, std::string_view bytes) {
                    if (text.append(bytes).size() > kLongest)
                      reject("the list of {}'s files is over 64 MiB; download those that you need", name_.repo);
                  });
    if (reply.is_success()) {
      const nlohmann::json listing = nlohmann::json::parse(text, nullptr, false);
      if (!listing.contains("sha") || !listing["sha"].is_string() || !is_commit(listing["sha"].get<std::string>()))
        fail("the hub gave no valid list of {}'s files; check HF_ENDPOINT, and any proxy", name_.repo);
      commit_ = listing["sha"];
      reached_ = true;
      cache_.record_listing(commit_, text);
      return text;
    }
    if (reply.is_transient() && reply.fault.empty() && retries.wait_after(reply)) continue;
    use_cache_alone(explain(reply));
    warn("taking {} from the cache, since {}", name_.repo, explain(reply));
  }
  if (!fs::exists(cache_.listing(commit_))) refuse_missing("the list of its files");
  return read_file(cache_.listing(commit_));
}

bool HubRepo::has(const std::string& file) { return look_up(file) || is_cached(file); }

bool HubRepo::is_cached(const std::string& file) const { return !commit_.empty() && fs::exists(folder() / file); }

std::optional<HubFile> HubRepo::look_up(const std::string& file) {
  if (settings_.offline || is_cached(file) || absent_.contains(file)) return {};
  if (!commit_.empty() && cache_.is_known_absent(commit_, file)) return {};
  const HubReply reply = ask(file);
  const bool found = reply.is_success() || is_redirect(reply);
  if (!found && !is_absent_file(reply)) {
    const bool has_no_other_way = reached_ || (reply.status == 429 && !has_recorded_revision());
    if (has_no_other_way && reply.is_transient()) fail("cannot fetch {} of {}: {}", file, name_.repo, explain(reply));
    if (reached_) reject("cannot fetch {} of {}: {}", file, name_.repo, explain(reply));
    use_cache_alone(explain(reply));
    warn("taking {} from the cache, since {}", name_.repo, explain(reply));
    return {};
  }
  const std::string commit = reply.header("x-repo-commit");
  if (commit_.empty() && is_commit(commit)) commit_ = commit;
  reached_ = reached_ || is_commit(commit);
  if (!found) {
    absent_.insert(file);
    if (reached_) cache_.record_absent(commit_, file);
    return {};
  }
  HubFile remote{name_.repo + "/" + file, path_of(file), etag_of(reply), size_of_file(reply)};
  if (commit_.empty() || !is_plain_word(remote.etag) || remote.size < 0) {
    fail("the hub gave no valid commit, etag or size for {}; check HF_ENDPOINT, and any proxy", remote.name);
  }
  return remote;
}

HubReply HubRepo::ask(const std::string& file) {
  for (Retries retries(kMostAttempts);;) {
    HubReply reply = http_.head(path_of(file), false);
    if (is_redirect(reply) && reply.header("x-linked-size").empty()) reply = http_.head(path_of(file), true);
    // With no network at all, a mistyped path or a cached model must not wait.
    if (!reply.is_transient() || (!reached_ && !reply.fault.empty()) || !retries.wait_after(reply)) return reply;
  }
}

std::string HubRepo::path_of(const std::string& file) const {
  std::string path = fmt::format("{}/{}/resolve/{}", name_.is_data_set ? "/datasets" : "", name_.repo,
                                 escape_url(commit_.empty() ? name_.revision : commit_));
  for (const fs::path& part : fs::path(file)) path += "/" + escape_url(part.string());
  return path;
}

std::string HubRepo::explain(const HubReply& reply) const {
  const std::string code = reply.header("x-error-code");
  const char* log_in = settings_.token.empty() ? "set HF_TOKEN to a token that may read it"
                                               : "check that HF_TOKEN or your saved token is valid, and may read it";
  if (reply.status == 429) {
    return fmt::format("the hub is limiting requests ({}); try again later{}", reply.describe(),
                       settings_.token.empty() ? ", or set HF_TOKEN for a higher limit" : "");
  }
  if (reply.is_transient()) {
    return fmt::format("the hub cannot be reached ({}); check the network and HF_ENDPOINT", reply.describe());
  }
  if (code == "GatedRepo")
    return fmt::format("on the hub it is gated; accept its terms on its page there, and {}", log_in);
  if (code == "RevisionNotFound")
    return fmt::format("the hub has no revision {} of it; check what follows the @", name_.revision);
  return fmt::format("the hub shows none of that name ({}); if it is private or gated, {}", reply.describe(), log_in);
}

void HubRepo::use_cache_alone(const std::string& cause) {
  commit_ = cache_.commit_of(name_.revision);
  if (commit_.empty() || !fs::exists(folder())) throw UnknownHubRepo(cause);
  settings_.offline = true;
}

std::string HubRepo::describe() const { return name_.repo + (settings_.offline ? " in the cache" : " on the hub"); }

void HubRepo::refuse_missing(std::string_view file) const {
  if (settings_.offline) {
    reject("{} lacks {}; run this again where the hub can be reached, without HF_HUB_OFFLINE", describe(), file);
  }
  if (!reached_ && (commit_.empty() || !fs::exists(folder()))) throw UnknownHubRepo(explain({.status = 404}));
  reject("{} has no {}; name a model that has one", describe(), file);
}

}  // namespace octavo
