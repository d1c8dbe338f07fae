#include "serve/deepl/document_store.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "io/file.h"
#include "io/json.h"
#include "serve/client.h"
#include "serve/errors.h"
#include "serve/limits.h"
#include "text/characters.h"
#include "text/utf8.h"

namespace octavo::serve {
namespace {

constexpr int64_t kDocumentVersion = 1;
constexpr std::chrono::minutes kSweepEvery{5};

}  // namespace

DocumentStore::Job::~Job() {
  const std::lock_guard lock(store_.mutex_);
  store_.running_.erase(handle_.id);
}

DocumentStore::DocumentStore(const std::filesystem::path& state) : folder_(state, "documents") {
  if (state.empty()) return;
  remove_expired();
  sweeper_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    for (std::condition_variable_any never;
         !never.wait_for(lock, stop, kSweepEvery, [&] { return stop.stop_requested(); });)
      remove_expired();
  });
}

void DocumentStore::remove_expired() const {
  namespace fs = std::filesystem;
  std::error_code fault;
  for (fs::recursive_directory_iterator entry(folder_.path(), fault);
       !fault && entry != fs::recursive_directory_iterator(); entry.increment(fault)) {
    std::error_code gone;
    const fs::path& file = entry->path();
    const bool is_ours = entry.depth() == 1 &&
                         (is_plain_id(file.stem().string()) || file.filename().string().starts_with(kTemporaryPrefix));
    if (is_ours && entry->last_write_time(gone) < fs::file_time_type::clock::now() - kLifetime) fs::remove(file, gone);
  }
}

std::filesystem::path DocumentStore::file_of(const Handle& handle, const char* suffix) const {
  return folder_.path() / handle.owner / (handle.id + suffix);
}

void DocumentStore::record(const Job& job, std::string_view state, std::string_view error) const {
  const nlohmann::json fields{{"format_version", kDocumentVersion},
                              {"key_sha256", hexadecimal(sha256_of(job.handle_.key))},
                              {"status", state},
                              {"characters", job.characters_},
                              {"error", replace_invalid_utf8(error)}};
  write_file_atomically(file_of(job.handle_, ".json"), fields.dump());
}

std::shared_ptr<DocumentStore::Job> DocumentStore::begin(const std::string& owner, int64_t characters) {
  if (folder_.files_of(owner, ".result").size() >= kMostDocuments)
    throw HttpError(456,
                    fmt::format("this key has {} documents waiting, which is the most; download some", kMostDocuments));
  auto job = std::make_shared<Job>(*this, Handle{owner, upper_case(random_digits(16)), upper_case(random_digits(32))},
                                   characters);
  folder_.prepare(owner);
  record(*job, "translating", "");
  const std::lock_guard lock(mutex_);
  running_.insert(job->handle_.id);
  return job;
}

void DocumentStore::finish(std::shared_ptr<Job> job, std::function<std::string()> write) {
  writer_.add(0, [this, job = std::move(job), write = std::move(write)] {
    try {
      try {
        write_file_atomically(file_of(job->handle_, ".result"), write());
        record(*job, "done", "");
      } catch (const InputError& error) {
        record(*job, "error", error.what());
      }
    } catch (const std::exception& error) {
      warn("a document failed: {}", error.what());
    }
    const std::lock_guard lock(mutex_);
    running_.erase(job->handle_.id);
  });
}

DocumentStore::Status DocumentStore::status(const Handle& handle) const {
  const bool is_running = [&] {
    const std::lock_guard lock(mutex_);
    return running_.contains(handle.id);
  }();
  nlohmann::json fields = nlohmann::json::object();
  if (std::error_code absent; is_plain_id(handle.id) && std::filesystem::exists(file_of(handle, ".json"), absent))
    fields = read_json(file_of(handle, ".json"));
  if (fields.value("key_sha256", "") != hexadecimal(sha256_of(handle.key)))
    throw HttpError(
        404, "this key has no document with that id and document_key; it may have been downloaded, or have expired");
  refuse_newer_format(fields, kDocumentVersion, "the document");
  if (fields.at("status") == "done") return {"done", fields.at("characters")};
  if (fields.at("status") == "error") return {"error", 0, fields.at("error")};
  return is_running ? Status{"translating"}
                    : Status{"error", 0, "the server stopped or failed before it was translated; upload it again"};
}

std::string DocumentStore::take(const Handle& handle) {
  const std::lock_guard lock(taking_);
  const Status now = status(handle);
  if (now.state == "translating") throw HttpError(503, "the document is not translated yet; ask for its status first");
  if (now.state != "done") reject("the document was not translated: {}", now.error);
  std::string bytes = read_file(file_of(handle, ".result"));
  for (const char* suffix : {".json", ".result"}) std::filesystem::remove(file_of(handle, suffix));
  return bytes;
}

}  // namespace octavo::serve
