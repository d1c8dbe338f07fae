#pragma once

#include "train/event_log.h"
#include "train/objectives/objective.h"
#include "train/run_folder.h"

namespace octavo {

/// Ends a training loop, so that the run can go back.
struct GuardStop {
  Alarm alarm;
  int64_t healthy_step = 0;
  bool may_go_on = true;  ///< in a safer precision
};

/// The guard's part within one training loop: it has steps inspected, tells which checkpoint is healthy, and raises
/// alarms. All ranks make each call, and take the leader's view.
class Guard {
 public:
  /// Keeps references to all.
  Guard(const Objective::Parts& parts, const RunFolder& folder, const EventLog& events);

  /// Call it before the first step, once the objective has started.
  void start(Objective& objective);

  /// Call it once for each step, in order.
  bool inspects(int64_t step);
  /// Updates the state's healthy step. Throws a GuardStop if the run is to go back.
  void add(const StepResult& step, RunState& state);
  /// Call it before a checkpoint of that state is saved.
  void before_save(RunState& state);

  /// For a run that cannot go on as it is, whatever the mode.
  [[noreturn]] void abort(const Alarm& alarm, const RunState& state) const;

 private:
  bool is_calm() const { return !has_passed_damage_ && !is_uneasy_; }
  void raise(const Alarm& alarm, const RunState& state);

  Objective::Parts parts_;
  GuardMode mode_;
  const RunFolder& folder_;
  const EventLog& events_;
  DivergenceDetector detector_{{}};
  bool is_uneasy_ = false;
  int64_t interval_;
  int64_t last_inspected_ = 0;
  bool has_passed_damage_ = false;           ///< with only a warning
  std::optional<int64_t> unconfirmed_;       ///< a checkpoint whose weights the next step has yet to show sound
  std::map<std::string, int64_t> warnings_;  ///< by cause
};

}  // namespace octavo
