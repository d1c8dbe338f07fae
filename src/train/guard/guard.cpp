#include "train/guard/guard.h"

#include <nlohmann/json.hpp>

#include <bit>

#include "core/log.h"
#include "io/json_lines.h"
#include "parallel/world.h"

namespace octavo {
namespace {

constexpr int64_t kUneasyInterval = 5;

std::optional<double> headroom_of(const Objective::Parts& parts, Objective& objective) {
  if (parts.job.state.step > int64_t{LossCourse::kMemory}) return INFINITY;  // the first step is forgotten
  if (!parts.initial.weights()) return 0;  // random weights find all batches equally hard
  return objective.headroom();
}

DivergenceDetector detector_for(const Objective::Parts& parts, std::optional<double> headroom, const RunFolder& folder,
                                const EventLog& events) {
  const TrainingJob& job = parts.job;
  DivergenceDetector detector({.fp8 = parts.settings.step.precision.compute == Precision::fp8,
                               .headroom = headroom,
                               .last_step = job.rates.steps});
  if (!world().leads()) return detector;
  const std::set<int64_t> changes = events.changes_of_course();
  read_log(folder.metrics(), [&](const nlohmann::json& line) {
    const int64_t step = line["step"];
    if (step + int64_t{LossCourse::kMemory} <= job.state.step) return true;
    if (step > job.state.step) return false;
    detector.recall(watched_loss(number_in(line, "loss"), number_in(line, "reward")));
    if (changes.contains(step)) detector.restart_course();
    return true;
  });
  return detector;
}

bool leader_is_uneasy(const DivergenceDetector& detector) {
  return world().any(world().leads() && detector.is_uneasy());
}

std::optional<Alarm> leaders_alarm(const std::optional<Alarm>& own) {
  if (world().size() == 1) return own;
  const std::string text = world().text_from(
      0, own ? nlohmann::json{own->cause, own->step, own->detail, own->layers, own->tensors}.dump() : "");
  if (text.empty()) return {};
  const nlohmann::json fields = nlohmann::json::parse(text);
  return Alarm{fields[0], fields[1], fields[2], fields[3], fields[4]};
}

int64_t usual_interval(int64_t steps, const DeviceInfo& device) {
  return std::max<int64_t>(device.gpu ? 100 : 25, steps / 1000);
}

}  // namespace

Guard::Guard(const Objective::Parts& parts, const RunFolder& folder, const EventLog& events)
    : parts_(parts),
      mode_(parts.settings.guard.mode),
      folder_(folder),
      events_(events),
      interval_(parts.settings.guard.health_every.value_or(
          usual_interval(parts.job.rates.steps, parts.trainer.backend().info()))) {}

void Guard::start(Objective& objective) {
  const TrainingJob& job = parts_.job;
  if (mode_ != GuardMode::off) detector_ = detector_for(parts_, headroom_of(parts_, objective), folder_, events_);
  is_uneasy_ = leader_is_uneasy(detector_);
  if (job.state.step > 0 && !is_uneasy_) unconfirmed_ = job.state.step;
}

bool Guard::inspects(int64_t step) {
  const bool is_due = interval_ > 0 && (last_inspected_ == 0 || step % interval_ == 0 ||
                                        (is_uneasy_ && step >= last_inspected_ + kUneasyInterval));
  if (is_due) last_inspected_ = step;
  return is_due;
}

void Guard::add(const StepResult& step, RunState& state) {
  if (mode_ == GuardMode::off) return;
  const std::optional<Alarm> alarm = leaders_alarm(detector_.add(step));
  is_uneasy_ = leader_is_uneasy(detector_);
  const std::optional<int64_t> checkpoint = std::exchange(unconfirmed_, {});
  // A layer that FP8 does not hold says nothing against the weights that the step began with.
  has_passed_damage_ = has_passed_damage_ || (alarm && alarm->cause != "precision");
  if (checkpoint && is_calm()) state.healthy_step = *checkpoint;
  if (alarm) raise(*alarm, state);
}

void Guard::before_save(RunState& state) {
  if (mode_ == GuardMode::off || (state.step == state.planned_steps && is_calm())) state.healthy_step = state.step;
  if (is_calm()) unconfirmed_ = state.step;
}

void Guard::abort(const Alarm& alarm, const RunState& state) const {
  throw GuardStop{alarm, state.healthy_step, mode_ == GuardMode::on};
}

void Guard::raise(const Alarm& alarm, const RunState& state) {
  if (mode_ == GuardMode::on) abort(alarm, state);
  if (!std::has_single_bit(static_cast<uint64_t>(++warnings_[alarm.cause]))) return;  // ever more seldom
  warn("step {}: {}", alarm.step, alarm.detail);
  events_.add_alarm(alarm);
}

}  // namespace octavo
