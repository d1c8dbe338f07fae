#pragma once

#include <chrono>
#include <deque>
#include <functional>

#include "train/checkpoints/checkpoint_writer.h"
#include "train/evaluation/chrf_tracker.h"
#include "train/guard/guard.h"
#include "train/metrics.h"
#include "train/objectives/objective.h"
#include "train/progress.h"
#include "train/run_folder.h"

namespace octavo {

struct TrainSummary {
  RunState state;
  std::string device;
  std::optional<Evaluation> validation;  ///< of `result`, or the last one of a run that was stopped
  std::vector<int64_t> saved_steps;      ///< whose mean the final model is
  int64_t tokens = 0;                    ///< in this process
  double step_seconds = 0;               ///< likewise, without validation and saving
  bool stopped = false;                  ///< before the end of its last validation
  int stop_signal = 0;                   ///< that did so, if one did
  Precision precision = Precision::fp8;  ///< that it ended in
  std::string guard_flags;               ///< what the guard has changed, as flags
  int64_t peak_bytes = 0;
  std::filesystem::path result;  ///< the final model, or the checkpoint that it stopped at
};

/// All ranks throw it at once.
class Diverged : public Error {
 public:
  using Error::Error;
};

/// How a caller follows a run, and stops it.
struct TrainControl {
  bool stops_on_signals = true;
  /// Gets each step, the number planned, and any validation. Returns whether to go on.
  std::function<bool(const StepResult&, int64_t, const std::optional<Evaluation>&)> on_step;
};

/// Takes a job from where it stands to its last step, validating, logging and saving on the way. Every rank
/// runs one, and all that they decide by a clock or a signal they decide together.
class TrainingLoop {
 public:
  /// Keeps references to all. `rates` is the job's, which a plateau changes.
  TrainingLoop(const Objective::Parts& parts, RateSchedule& rates, Objective& objective, const RunFolder& folder,
               const EventLog& events, const TrainControl& control);

  /// Throws a GuardStop where the run cannot go on as it is. The caller handles the signals. A run that has
  /// finished before has no work, and its records stay as they are.
  TrainSummary run(const SavedScales& scales, bool has_work);

 private:
  using Clock = std::chrono::steady_clock;

  /// The signal that asks this run to stop, on any rank, or 0.
  int stop_signal() const;
  void take_steps();
  bool validation_is_due(int64_t step) const;
  bool save_is_due(int64_t step) const;
  /// Whether a checkpoint before the last is in sight.
  bool expects_save() const;
  /// Whether this share of --save-minutes has passed since the last checkpoint.
  bool has_waited(double share) const;
  /// Waits for the step in flight, and validates and saves as due.
  void pause_after(int64_t step);
  /// Collects the oldest step and logs it. Returns whether its validation is among the best.
  bool finish_step(bool with_validation);
  /// For a run that was stopped after its last step.
  void catch_up_validation();
  /// Returns whether it is among the best so far.
  bool keep_if_best(const std::optional<Evaluation>& validation);
  /// Returns whether the rate's fall begins after this step.
  bool follow_schedule(int64_t step);
  /// Leaves the weights to save in the trainer. Returns false if there are none: the run is stopped, or its model
  /// stays.
  bool choose_final_weights(bool has_work);
  void stop_in_validation();
  void count_skip(const StepResult& step);
  [[noreturn]] void report_divergence() const;
  /// Each gives nothing if a signal cuts it short.
  std::optional<Evaluation> measure();
  std::optional<Evaluation> validate(const std::string& subject);
  std::optional<Evaluation> validate() { return validate("step " + std::to_string(summary_.state.step)); }
  void save(bool ends_run);

  const TrainSettings& settings_;
  const TrainingJob& job_;
  RateSchedule& rates_;
  const RunFolder& folder_;
  const EventLog& events_;
  Trainer& trainer_;
  Objective& objective_;
  const TrainControl& control_;
  std::deque<Objective::Submitted> in_flight_;
  Guard guard_;
  std::optional<MetricsLog> metrics_;  ///< the leader's
  Progress progress_;
  CheckpointWriter checkpoints_;
  ChrfTracker chrf_;
  TrainSummary summary_;
  bool is_asked_to_stop_ = false;  ///< by `on_step` or --stop-at
  int64_t skipped_in_a_row_ = 0;
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace octavo
