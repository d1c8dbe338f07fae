#pragma once

#include "train/step/moments.h"
#include "train/step/muon.h"

namespace octavo {

/// AdamW or Muon with clipping, and the once-a-step work on scales and cast weights. All of it stays on the device.
class Optimizer {
 public:
  /// Keeps a reference to `model`. With `muon`, AdamW trains only the tables, the head and the vectors.
  Optimizer(const Model& model, const AdamSettings& settings, const std::optional<MuonSettings>& muon, Memory& memory,
            double bias_rate = 0);

  const Moments& moments() const { return moments_; }
  /// On the device: how many steps were not skipped.
  int32_t* updates() const { return updates_; }
  StepControl* control() const { return control_; }

  /// Uses up the gradients, and leaves the model ready for its next pass.
  void step(const Context& context) const;

 private:
  void update_matrices(const Context& context) const;
  /// Sums the loads over the ranks, and moves the routers' biases against them.
  void balance_experts(const Context& context) const;

  const Model& model_;
  AdamSettings settings_;
  float bias_rate_;  ///< see BalanceBias
  std::optional<Muon> muon_;
  Moments moments_;
  int32_t* updates_;
  StepControl* control_;
};

}  // namespace octavo
