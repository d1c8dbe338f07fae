#include "train/schedule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/portable.h"

namespace octavo {
namespace {

/// In steps, and not always whole ones.
double hold_of(const RateSchedule& rates) {
  return std::max(static_cast<double>(3 * rates.planned_steps()) / 10, static_cast<double>(rates.least_hold));
}

double planned_share(const RateSchedule& rates, int64_t step) {
  const auto done = static_cast<double>(step - 1);
  const auto all = static_cast<double>(rates.planned_steps());
  double share = 1;
  if (rates.kind == ScheduleKind::cosine) {
    share = std::lerp(rates.final_share, 1.0, (1 + std::cos(std::numbers::pi * (done / all))) / 2);
  } else if (rates.kind == ScheduleKind::linear && done > hold_of(rates)) {
    share = std::lerp(rates.final_share, 1.0, (all - done) / (all - hold_of(rates)));
  }
  return step < rates.warmup ? std::min(static_cast<double>(step) / static_cast<double>(rates.warmup), share) : share;
}

}  // namespace

std::string_view name_of(ScheduleKind kind) {
  constexpr std::array<std::string_view, 4> kNames{"auto", "cosine", "linear", "constant"};
  return kNames.at(static_cast<size_t>(kind));
}

double RateSchedule::at(int64_t step) const {
  if (!plateau || step <= plateau->step) return peak * planned_share(*this, step);
  return peak * planned_share(*this, plateau->step) * static_cast<double>(steps - step + 1) /
         static_cast<double>(steps - plateau->step + 1);
}

std::optional<int64_t> RateSchedule::last_held_step() const {
  if (kind != ScheduleKind::linear) return plateau ? std::optional(plateau->step) : std::nullopt;
  const int64_t held = std::min(static_cast<int64_t>(hold_of(*this)), plateau ? plateau->step : INT64_MAX);
  return held < steps ? std::optional(held) : std::nullopt;
}

bool RateSchedule::fall_after(int64_t step) {
  const int64_t last = step + ceil_div(step, 2);
  if (plateau || last >= steps) return false;
  plateau = {step, steps};
  steps = last;
  return true;
}

}  // namespace octavo
