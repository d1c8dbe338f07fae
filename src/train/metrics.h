#pragma once

#include <optional>

#include "io/file.h"
#include "train/evaluate.h"
#include "train/trainer.h"

namespace octavo {

/// metrics.jsonl: a line for each step.
class MetricsLog {
 public:
  /// Cuts off the lines past `last_step`, which a killed run wrote and will now write again.
  MetricsLog(const std::filesystem::path& file, int64_t last_step, double flops_per_token);

  void add(const StepResult& step, const std::optional<Evaluation>& validation);

  /// Call before a checkpoint, so that no checkpoint is ahead of the log.
  void sync() { file_.sync(); }

 private:
  AppendFile file_;
  double flops_per_token_;
};

}  // namespace octavo
