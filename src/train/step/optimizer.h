#pragma once

#include "train/step/moments.h"

namespace octavo {

/// AdamW with clipping, and the once-a-step work on scales and cast weights. All of it stays on the device.
class Optimizer {
 public:
  /// Keeps a reference to `model`.
  Optimizer(const Model& model, const AdamSettings& settings, Memory& memory);

  const Moments& moments() const { return moments_; }
  /// On the device: how many steps were not skipped.
  int32_t* updates() const { return updates_; }
  StepControl* control() const { return control_; }

  /// Uses up the gradients, and leaves the model ready for its next pass.
  void step(const Context& context) const;

 private:
  const Model& model_;
  AdamSettings settings_;
  Moments moments_;
  int32_t* updates_;
  StepControl* control_;
};

}  // namespace octavo
