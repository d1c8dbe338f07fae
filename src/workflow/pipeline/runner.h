#pragma once

#include "workflow/pipeline/plan.h"
#include "workflow/work_folder.h"

namespace octavo {

/// Runs a plan's stages, each as a process of its own, and keeps a record of them in its folder.
class StageRunner {
 public:
  static constexpr int64_t kVersion = 1;

  /// Keeps a reference. Refuses a folder that another pipeline is using.
  explicit StageRunner(const PipelinePlan& plan);

  /// Runs or resumes it, unless it has finished with the same inputs. Returns its entry of the report.
  nlohmann::ordered_json run(const PipelineStage& stage);

 private:
  /// A stage that failed goes on once its reward program, or a file that it depends on, is mended.
  enum class RewardCounts : uint8_t { by_contents, by_name };

  /// Empty if the stage has not written anything.
  std::filesystem::path recorded_output(const PipelineStage& stage);
  std::string key_of(const PipelineStage& stage, RewardCounts reward = RewardCounts::by_contents);
  void make(const PipelineStage& stage, nlohmann::json& entry);
  /// To a finished result, so that the stages that use it run again.
  void notice_changes(const PipelineStage& stage, nlohmann::json& entry);
  nlohmann::json execute(const PipelineStage& stage) const;
  void test(const PipelineStage& stage, nlohmann::json& entry);

  const PipelinePlan& plan_;
  WorkFolder folder_;
};

}  // namespace octavo
