#pragma once

#include <bitset>
#include <map>

#include "train/guard/loss_course.h"
#include "train/step/trainer.h"

namespace octavo {

/// The layer error at which FP8 is taken to have failed. GPT-2, which it still serves, reaches 0.27.
constexpr double kWorstLayerError = 0.5;

struct Alarm {
  std::string cause;  ///< "non-finite", "saturation", "loss" or "precision"
  int64_t step = 0;
  std::string detail;                ///< a clause for people
  std::vector<std::string> layers;   ///< that seem to be at fault, named as for --bf16-layers, or "head"
  std::vector<std::string> tensors;  ///< likewise
};

/// GRPO's loss is about zero however well the model does, so the negative of its reward stands in.
inline double watched_loss(double loss, double reward) { return std::isnan(reward) ? loss : -reward; }

/// The layers and tensors that FP8 does not hold, the worst first.
Alarm faults_in(const Health& health, double worst_error);

/// Follows a run's steps, and says when they have gone wrong. docs/guard.md gives the rules.
class DivergenceDetector {
 public:
  struct Options {
    bool fp8 = true;
    std::optional<double> headroom;  ///< see LossCourse
    int64_t last_step = 0;
  };

  explicit DivergenceDetector(const Options& options);

  /// For the losses from before a resume.
  void recall(double loss);
  /// The settings have changed, and the loss will take another course.
  void restart_course();
  /// After an alarm it starts anew.
  std::optional<Alarm> add(const StepResult& step);

  /// Whether the last steps hint at an alarm to come.
  bool is_uneasy() const;

 private:
  /// A bit for each step, the newest lowest.
  using Steps = std::bitset<128>;

  std::optional<Alarm> check_values(const StepResult& step);
  std::optional<Alarm> check_saturation(const StepResult& step);
  std::optional<Alarm> check_loss(const StepResult& step);
  /// With the layers that the steps before it point to.
  Alarm blamed(Alarm alarm) const;

  Options options_;
  LossCourse course_;
  Steps skipped_;
  Steps off_course_;
  std::map<std::string, Steps> overshot_;  ///< by tensor
  Health health_;
};

}  // namespace octavo
