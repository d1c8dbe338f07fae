#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <span>

#include "ops/layouts.h"

namespace octavo {

enum class AmaxRule : uint8_t { max, most_recent };

/// Sets one scale from the amax recorded so far.
struct FitScale {
  enum class Mode : uint8_t {
    calibrate,  ///< the amax stays, and grows with later casts
    current,    ///< the amax is used up, and gives a scale of 1 if it is zero or not finite
    guarded,    ///< the same, except that one which is not finite stays, to skip the step
  };

  Scale* scale = nullptr;
  int32_t margin = 0;
  Mode mode = Mode::calibrate;

  void check() const;
};

/// Delayed scaling: moves each amax into its history, and sets the scale from that. One that is not finite is
/// dropped, since it would freeze the scale for a whole history.
struct UpdateScales {
  Scale* scales = nullptr;
  Tensor history;  ///< FP32 [scales, length], newest first
  int32_t margin = 0;
  AmaxRule rule = AmaxRule::max;

  void check() const;
};

/// The same for tables that lie apart, as those of PyTorch's layers do.
struct UpdateManyScales {
  std::span<const UpdateScales> tables;  ///< on the host

  void check() const;
};

/// Keeps scales that lie apart, for a pass that comes after their next update.
struct CopyScales {
  static constexpr size_t kMost = 8;

  std::array<const Scale*, kMost> from{};  ///< each is optional
  Scale* to = nullptr;                     ///< kMost of them

  void check() const;
};

/// An amax that is zero or not finite says nothing about the range, so the scale stays.
OCTAVO_PORTABLE void fit_scale(Scale& scale, float amax, int32_t margin) {
  if (amax == 0 || !is_finite(amax)) return;
  scale.multiplier = fminf(ldexpf(scale.largest, -margin) / amax, FLT_MAX);
  scale.inverse = 1.0F / scale.multiplier;
}

OCTAVO_PORTABLE void fit_scale(const FitScale& op) {
  Scale& scale = *op.scale;
  const float amax = scale.amax;
  if (op.mode != FitScale::Mode::calibrate) {
    scale.multiplier = scale.inverse = 1;
    if (op.mode == FitScale::Mode::current || is_finite(amax)) scale.amax = 0;
  }
  fit_scale(scale, amax, op.margin);
}

}  // namespace octavo
