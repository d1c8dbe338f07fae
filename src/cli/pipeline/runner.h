#pragma once

#include <nlohmann/json.hpp>

#include "cli/pipeline/plan.h"
#include "io/lock.h"

namespace octavo::cli {

/// Runs a plan's stages, each as a process of its own, and keeps a record of them in its folder.
class StageRunner {
 public:
  static constexpr int64_t kVersion = 1;

  /// Thrown once a stage has saved and stopped.
  struct Stopped {
    int signal;
  };

  /// Keeps a reference. Refuses a folder that another pipeline is using.
  explicit StageRunner(const Plan& plan);

  /// Runs or resumes it, unless it has finished with the same inputs. Returns its entry of the report.
  nlohmann::ordered_json run(const Stage& stage);

 private:
  std::string key_of(const Stage& stage);
  const std::string& checksum_of(const std::filesystem::path& path);
  void set_aside(const std::filesystem::path& output) const;
  nlohmann::json execute(const Stage& stage) const;
  void test(const Stage& stage, nlohmann::json& entry);
  void save() const;

  const Plan& plan_;
  FileLock lock_;
  nlohmann::json record_;
  std::map<std::filesystem::path, std::string> checksums_;
};

}  // namespace octavo::cli
