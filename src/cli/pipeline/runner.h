#pragma once

#include "cli/pipeline/plan.h"
#include "cli/work_folder.h"

namespace octavo::cli {

/// Runs a plan's stages, each as a process of its own, and keeps a record of them in its folder.
class StageRunner {
 public:
  static constexpr int64_t kVersion = 1;

  /// Keeps a reference. Refuses a folder that another pipeline is using.
  explicit StageRunner(const Plan& plan);

  /// Runs or resumes it, unless it has finished with the same inputs. Returns its entry of the report.
  nlohmann::ordered_json run(const Stage& stage);

 private:
  /// A stage that failed goes on once its reward program, or a file that it depends on, is mended.
  enum class RewardCounts : uint8_t { by_contents, by_name };

  /// Empty if the stage has not written anything.
  std::filesystem::path recorded_output(const Stage& stage);
  std::string key_of(const Stage& stage, RewardCounts reward = RewardCounts::by_contents);
  void make(const Stage& stage, nlohmann::json& entry);
  /// To a finished result, so that the stages that use it run again.
  void notice_changes(const Stage& stage, nlohmann::json& entry);
  nlohmann::json execute(const Stage& stage) const;
  void test(const Stage& stage, nlohmann::json& entry);

  const Plan& plan_;
  WorkFolder folder_;
};

}  // namespace octavo::cli
