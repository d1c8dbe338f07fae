#pragma once

#include "nn/layer_norm_linear.h"

namespace octavo {

/// Norm, linear, activation, linear. In FP8 only the activation's input is kept.
struct LayerNormMLP {
  LayerNormLinear up;
  ActivationKind activation = ActivationKind::swiglu;
  Linear down;
  Quantizer preactivation_quantizer;  ///< optional: keeps the activation's input in FP8
  /// Runs the activation with its GEMMs. In training that needs a scale for each tensor.
  bool fused = false;

  struct Saved {
    LayerNormLinear::Saved up;
    Layouts preactivation;  ///< the activation's input, plain or in FP8
    Tensor activated;       ///< see Linear::keep_input
    Tensor narrow;          ///< see Linear::keep_narrow
  };

  Saved plan(const Room& room, const Tensor& x) const;

  /// y = the MLP's output + residual. Without `y` it only fills `saved`, which is all that recomputation needs.
  void forward(const Context& context, const Saved& saved, const Tensor& y, const Tensor& residual) const;

  /// `y_grad` comes from `down.output_grad`. `x_grad` may use the same space.
  void backward(const Context& context, const Saved& saved, const Layouts& y_grad, const InputGrad& x_grad) const;

  const Linear& last_linear() const { return down; }
  bool has_fp8() const { return up.linear.fp8() || down.fp8(); }
  LayerNormMLP in_plain(const Context& context) const;
};

}  // namespace octavo
