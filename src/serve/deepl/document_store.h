#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "serve/deepl/state_folder.h"
#include "serve/workers.h"

namespace octavo::serve {

/// Documents from their upload to their download. A finished one outlasts the server. Safe to share between threads.
class DocumentStore {
 public:
  static constexpr std::chrono::hours kLifetime{24};

  /// A document's name for its owner. Any other owner or key gets a 404.
  struct Handle {
    std::string owner;
    std::string id;
    std::string key;
  };
  struct Status {
    std::string_view state;  ///< as DeepL names it
    int64_t characters = 0;
    std::string error;
  };

  /// A document under way. It has failed if this goes before `finish`.
  class Job {
   public:
    Job(DocumentStore& store, Handle handle, int64_t characters)
        : store_(store), handle_(std::move(handle)), characters_(characters) {}
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job();

    const Handle& handle() const { return handle_; }

   private:
    friend class DocumentStore;

    DocumentStore& store_;
    Handle handle_;
    int64_t characters_;
  };

  explicit DocumentStore(const std::filesystem::path& state);

  std::shared_ptr<Job> begin(const std::string& owner, int64_t characters);
  /// Runs `write` on a thread of its own. What it throws becomes the document's error.
  void finish(std::shared_ptr<Job> job, std::function<std::string()> write);

  Status status(const Handle& handle) const;
  /// Deletes it. One that is not done is refused.
  std::string take(const Handle& handle);

 private:
  std::filesystem::path file_of(const Handle& handle, const char* suffix) const;
  void record(const Job& job, std::string_view state, std::string_view error) const;
  void remove_expired() const;

  StateFolder folder_;
  mutable std::mutex mutex_;
  std::set<std::string> running_;  ///< their ids
  std::mutex taking_;
  Workers writer_{1};
  std::jthread sweeper_;
};

}  // namespace octavo::serve
