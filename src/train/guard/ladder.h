#pragma once

#include "train/guard/divergence_detector.h"

namespace octavo {

/// What the guard has changed of the precision that the user asked for.
struct Fallback {
  std::string recipe;               ///< "block" or "current", or empty
  std::vector<std::string> layers;  ///< as in an Alarm
  bool bf16 = false;

  /// To settings that are resolved.
  void apply(PrecisionSettings& precision, const DeviceInfo& device) const;
  /// That do the same. Empty if it changes nothing.
  std::string flags() const;

  /// The next rung of the ladder for a run in FP8, whose settings have this fallback applied.
  Fallback after(const Alarm& alarm, const PrecisionSettings& precision, int64_t blocks,
                 const DeviceInfo& device) const;
};

}  // namespace octavo
