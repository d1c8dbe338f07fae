#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>

#include "io/tensorboard.h"
#include "train/evaluation/evaluate.h"
#include "train/run_folder.h"

namespace octavo {

/// Of each line of experts.jsonl.
constexpr int64_t kExpertsLogVersion = 1;

/// metrics.jsonl, health.jsonl, experts.jsonl, and the same figures for TensorBoard.
class MetricsLog {
 public:
  /// Cuts off the lines past `last_step`, which the run will now write again.
  MetricsLog(const RunFolder& folder, int64_t last_step);

  /// `flops` is the step's work.
  void add(const StepResult& step, double flops, const std::optional<Evaluation>& validation);

  /// Gives the last line, which is of `step`, the validation that a stop has cut short. One that it has stays.
  void complete(int64_t step, const Evaluation& validation);

  /// Call before a checkpoint, so that no checkpoint is ahead of the log.
  void sync() { file_.sync(); }

 private:
  std::filesystem::path path_;
  AppendFile file_;
  std::filesystem::path health_;
  std::filesystem::path experts_;
  std::filesystem::path tensorboard_;
  std::optional<EventFile> events_;  ///< from the first step on
};

/// As health.jsonl has them.
nlohmann::ordered_json figures_in_log(const TensorHealth& tensor);
/// Of one of its lines.
Health health_in(const nlohmann::json& line);

}  // namespace octavo
