#include "train/guard/divergence_detector.h"

#include <fmt/format.h>

#include <utility>

#include "core/statistics.h"

namespace octavo {
namespace {

/// So many of the last so many steps.
struct Rule {
  size_t count;
  size_t steps;

  template <size_t kSize>
  size_t count_in(const std::bitset<kSize>& bits) const {
    return (bits << (kSize - steps)).count();
  }
  template <size_t kSize>
  bool holds(const std::bitset<kSize>& bits) const {
    return count_in(bits) >= count;
  }
};

constexpr Rule kSkips{3, 20};
constexpr Rule kOffCourse{10, 12};
/// Without FP8 an alarm ends the run, so a spike gets time to pass.
constexpr Rule kOffCourseForGood{50, 60};
/// An outlier holds its scale for a whole history, so one that keeps coming back saturates only now and then.
constexpr Rule kSaturation{4, 128};
/// Gradients spike in any run, and to cut them off is only to clip them.
constexpr Rule kGradientSaturation{8, 16};
constexpr Rule kLately{1, 3};

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

/// As an Alarm names it.
std::string layer_holding(const std::string& name) {
  const std::optional<int64_t> block = block_of(name);
  return block ? std::to_string(*block) : "head";
}

void blame(Alarm& alarm, const std::string& name) { add_once(alarm.layers, layer_holding(name)); }

/// The forward pass comes first, and the backward pass runs from the last layer to the first.
std::string first_in_a_step(const std::vector<std::string>& tensors) {
  const auto forward = std::ranges::find_if_not(tensors, is_gradient);
  return forward != tensors.end() ? *forward : tensors.empty() ? "" : tensors.back();
}

}  // namespace

Alarm faults_in(const Health& health, double worst_error) {
  Alarm alarm{.cause = "precision"};
  std::vector<LayerError> layers = health.layers;
  std::ranges::stable_sort(layers, std::greater(), &LayerError::error);
  for (const LayerError& layer : layers) {
    if (!(layer.error > worst_error)) break;
    if (alarm.layers.empty())
      alarm.detail = fmt::format("{} is {:.0f}% off its result in BF16", layer.name, 100 * layer.error);
    blame(alarm, layer.name);
  }
  std::vector<TensorHealth> tensors = health.tensors;
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const TensorHealth& one) { return one.flushed + one.saturated; });
  for (const TensorHealth& tensor : tensors) {
    const bool explains = tensor.flushed > 0.25 && !is_gradient(tensor.name) &&
                          std::ranges::count(alarm.layers, layer_holding(tensor.name)) > 0;
    if (!explains && !(tensor.is_spoiled() && std::isfinite(tensor.amax))) continue;
    if (alarm.tensors.empty()) {
      const bool saturates = tensor.saturated > tensor.flushed;
      alarm.detail += fmt::format("{}{:.0f}% of {} {}", alarm.detail.empty() ? "" : ", and ",
                                  100 * (saturates ? tensor.saturated : tensor.flushed), tensor.name,
                                  saturates ? "saturates" : "flushes to zero");
    }
    alarm.tensors.push_back(tensor.name);
    blame(alarm, tensor.name);
  }
  return alarm;
}

DivergenceDetector::DivergenceDetector(const Options& options) : options_(options), course_(options.headroom) {}

void DivergenceDetector::recall(double loss) {
  if (std::isfinite(loss)) (off_course_ <<= 1)[0] = !course_.add(loss);
}

void DivergenceDetector::restart_course() {
  if (kLately.holds(off_course_)) return;  // or a departure would become the course
  course_.restart();
  off_course_.reset();
}

bool DivergenceDetector::is_uneasy() const {
  const auto repeats = [](const auto& entry) {
    return !is_gradient(entry.first) && kLately.holds(entry.second) && entry.second.count() > 1;
  };
  return kLately.holds(skipped_) || kLately.holds(off_course_) || std::ranges::any_of(overshot_, repeats);
}

std::optional<Alarm> DivergenceDetector::add(const StepResult& step) {
  if (step.health) health_ = *step.health;
  std::optional<Alarm> alarm = check_values(step);
  if (!alarm) alarm = check_saturation(step);
  if (!alarm) alarm = check_loss(step);
  // A tensor that saturates for a single step spoils that step alone.
  if (!alarm && step.health && !step.skipped && step.overshoots.empty()) {
    if (Alarm faults = faults_in(health_, kWorstLayerError); !faults.layers.empty()) alarm = std::move(faults);
  }
  if (!alarm) return {};
  alarm->step = step.step;
  if (alarm->cause != "precision") *this = DivergenceDetector(options_);
  return alarm;
}

std::optional<Alarm> DivergenceDetector::check_values(const StepResult& step) {
  (skipped_ <<= 1)[0] = step.skipped;
  if (!step.skipped || !options_.fp8) return {};
  std::vector<std::string> broken;
  for (const Overshoot& overshoot : step.overshoots) {
    if (!std::isfinite(overshoot.factor)) broken.push_back(overshoot.tensor);
  }
  for (size_t i = 0; step.overshoots.empty() && i < health_.tensors.size(); ++i) {
    if (!std::isfinite(health_.tensors[i].amax)) broken.push_back(health_.tensors[i].name);
  }
  const size_t count = kSkips.count_in(skipped_);
  const bool spoils_short_run = step.step == options_.last_step && std::cmp_equal(count, step.step);
  if (!kSkips.holds(skipped_) && !spoils_short_run) return {};
  Alarm alarm{.cause = "non-finite", .detail = fmt::format("{} of the last steps were not finite", count)};
  if (const std::string first = first_in_a_step(broken); !first.empty()) {
    alarm.detail += ", first in " + first;
    alarm.tensors = {first};
    blame(alarm, first);
  }
  return alarm;
}

std::optional<Alarm> DivergenceDetector::check_saturation(const StepResult& step) {
  for (auto& [tensor, steps] : overshot_) steps <<= 1;
  std::erase_if(overshot_, [](const auto& entry) { return entry.second.none(); });
  Alarm alarm{.cause = "saturation"};
  for (const auto& [tensor, factor] : step.overshoots) {
    if (step.skipped) break;
    Steps& steps = overshot_[tensor].set(0);
    const Rule& rule = is_gradient(tensor) ? kGradientSaturation : kSaturation;
    if (!rule.holds(steps)) continue;
    if (alarm.tensors.empty()) {
      alarm.detail = fmt::format("{} has saturated in {} recent steps, this time at {:.3g} times its range", tensor,
                                 rule.count_in(steps), factor);
    }
    alarm.tensors.push_back(tensor);
    blame(alarm, tensor);
  }
  return alarm.tensors.empty() ? std::nullopt : std::optional(alarm);
}

std::optional<Alarm> DivergenceDetector::check_loss(const StepResult& step) {
  if (step.skipped) return {};
  const bool has_reward = !step.figures.empty() && step.figures.front().first == "reward";
  const double loss = watched_loss(step.loss, has_reward ? step.figures.front().second : NAN);
  recall(loss);
  Rule rule = options_.fp8 ? kOffCourse : kOffCourseForGood;
  if (step.step == options_.last_step)
    rule = {std::clamp<size_t>(step.step / 2, 3, kOffCourse.count), kOffCourse.steps};
  if (!off_course_[0] || !rule.holds(off_course_)) return {};
  const double sign = has_reward ? -1 : 1;
  return blamed({.cause = "loss",
                 .detail = fmt::format("the {} has left its course for {} steps, from about {:.4g} to {:.4g}",
                                       has_reward ? "reward" : "loss", rule.count_in(off_course_),
                                       sign * course_.level(), sign * loss)});
}

Alarm DivergenceDetector::blamed(Alarm alarm) const {
  std::vector<double> errors(health_.layers.size());
  std::ranges::transform(health_.layers, errors.begin(), &LayerError::error);
  const Alarm faults = faults_in(health_, std::min(3 * median_of(errors), kWorstLayerError));
  alarm.layers = faults.layers;
  alarm.tensors = faults.tensors;
  if (!faults.detail.empty()) alarm.detail += "; " + faults.detail;
  for (const auto& [tensor, steps] : overshot_) {
    if (is_gradient(tensor) || !Rule{1, 2 * kOffCourse.steps}.holds(steps)) continue;
    add_once(alarm.tensors, tensor);
    blame(alarm, tensor);
  }
  return alarm;
}

}  // namespace octavo
