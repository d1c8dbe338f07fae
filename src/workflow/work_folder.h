#pragma once

#include <nlohmann/json.hpp>

#include "io/lock.h"
#include "options/flags.h"

namespace octavo {

/// The folder of a command that runs others, with a record of what each result was made from.
class WorkFolder {
 public:
  struct Kind {
    std::string command;  ///< which names the record too
    std::string entries;  ///< their key in it
    int64_t version = 0;
  };

  /// Creates and locks it. Refuses one that is in use, and a record of a newer version.
  WorkFolder(const std::filesystem::path& path, const Kind& kind);

  /// Of another folder, which need not be free. Empty if there is none.
  static nlohmann::json entries_in(const std::filesystem::path& path, const Kind& kind);

  /// Null at first.
  nlohmann::json& entry(const std::string& name) { return record_[kind_.entries][name]; }
  void save() const;

  /// Gives what stands for a flag's value in a key, or null for the usual.
  using StandIn = std::function<nlohmann::json(const std::string& flag, const std::string& value)>;
  /// A checksum of the flags that decide a command's result, and of the files that they name. After a `+` comes one
  /// of a reward program's sources and of the files under `depends`, if there are any.
  std::string key_of(const std::string& command, const FlagValues& flags, const StandIn& stand_in = {});
  /// Whether a recorded key is `key`. One that was recorded without its sources' part is judged by the rest.
  static bool matches(const nlohmann::json& recorded, const std::string& key);
  const std::string& checksum_of(const std::filesystem::path& path);

  /// For an output that the record does not have.
  void require_absent(const std::filesystem::path& output) const;
  /// Moves a result that is out of date to `replaced/`.
  void set_aside(const std::filesystem::path& output) const;

 private:
  void require_outside(const std::filesystem::path& input) const;
  std::string checksum_of_dependency(const std::filesystem::path& path) const;

  std::filesystem::path path_;
  Kind kind_;
  FileLock lock_;
  nlohmann::json record_;
  std::map<std::filesystem::path, std::string> checksums_;
};

/// A run folder stands for its model.
std::filesystem::path result_in(const std::filesystem::path& path);
int64_t bytes_in(const std::filesystem::path& path);

// The files that decide what a reward program answers.

/// The .py and .sh files that a shell command names. Its other files may be its outputs.
std::vector<std::filesystem::path> scripts_in(const std::string& command);

/// A checksum of the source files beside the program of a --reward, and in the subfolders that they mention. Empty for
/// a reward that names no program here.
std::string checksum_of_sources(const std::string& reward);

}  // namespace octavo
