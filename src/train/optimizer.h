#pragma once

#include "model/model.h"

namespace octavo {

/// AdamW with clipping, and the once-a-step work on scales and cast weights. All of it stays on the device.
class Optimizer {
 public:
  /// Keeps a reference to `model`.
  Optimizer(const Model& model, const AdamSettings& settings, Memory& memory);

  const FlatParameters& first_moments() const { return first_; }
  const FlatParameters& second_moments() const { return second_; }
  /// On the device: how many steps were not skipped.
  int32_t* updates() const { return updates_; }
  StepControl* control() const { return control_; }

  /// Uses up the gradients, and leaves the model ready for its next pass.
  void step(const Context& context) const;

 private:
  const Model& model_;
  AdamSettings settings_;
  FlatParameters first_;
  FlatParameters second_;
  int32_t* updates_;
  StepControl* control_;
};

}  // namespace octavo
