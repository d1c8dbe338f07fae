#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace octavo {

/// A linear warm-up that rises until it meets a cosine over the whole run.
struct RateSchedule {
  double peak = 0;
  int64_t warmup = 0;
  int64_t steps = 0;
  double final_share = 0.1;  ///< of the peak

  /// Steps count from 1.
  double at(int64_t step) const {
    const double progress = static_cast<double>(step - 1) / static_cast<double>(steps);
    const double cosine = std::lerp(final_share, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
    return peak * (step < warmup ? std::min(static_cast<double>(step) / static_cast<double>(warmup), cosine) : cosine);
  }
};

}  // namespace octavo
