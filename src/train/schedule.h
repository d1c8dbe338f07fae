#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace octavo {

enum class ScheduleKind : uint8_t { automatic, cosine, linear, constant };

std::string_view name_of(ScheduleKind kind);

/// The learning rate of each step. A linear warm-up rises until it meets the rest of the schedule.
struct RateSchedule {
  double peak = 0;
  int64_t warmup = 0;
  int64_t steps = 0;         ///< that the run takes
  double final_share = 0.1;  ///< of the peak
  ScheduleKind kind = ScheduleKind::cosine;
  int64_t least_hold = 0;  ///< a linear schedule does not fall before this step, which the run has taken at its peak

  /// After this step the rate fell straight to zero, and the run ended before its `planned` steps.
  struct Plateau {
    int64_t step = 0;
    int64_t planned = 0;
  };
  std::optional<Plateau> plateau;

  /// Steps count from 1.
  double at(int64_t step) const;

  /// That it was laid out for.
  int64_t planned_steps() const { return plateau ? plateau->planned : steps; }
  /// The last step that a longer run would have taken at the same rate, if the rate falls after it.
  std::optional<int64_t> last_held_step() const;

  /// Ends the run with a fall of half as many steps as it has taken. Returns false if it would end no sooner.
  bool fall_after(int64_t step);
};

}  // namespace octavo
