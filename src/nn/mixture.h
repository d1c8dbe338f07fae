#pragma once

#include <optional>

#include "nn/branch_gate.h"
#include "nn/layer_norm_mlp.h"

namespace octavo {

/// A norm and a mixture of experts (MoE): each token goes through the few MLPs that a router picks for it, and through
/// any shared one. No token is dropped.
struct Mixture {
  LayerNorm norm;
  RouterRule rule;
  Linear router;       ///< never in FP8
  Tensor choice_bias;  ///< see RouteTokens::bias
  Linear up;           ///< grouped
  ActivationKind activation = ActivationKind::swiglu;
  Linear down;                         ///< grouped
  std::optional<LayerNormMLP> shared;  ///< without a norm
  BranchGate shared_gate;
  float balance = 0;  ///< see RouteBackward
  Tensor loads;       ///< likewise

  /// Of the matrices that have a row for each slot, only the activation's input is kept.
  struct Saved {
    LayerNorm::Saved norm;
    Tensor normalized;
    Tensor logits;
    Routing routing;
    Tensor preactivation;  ///< absent where no backward pass follows
    LayerNormMLP::Saved shared;
    BranchGate::Saved shared_gate;
  };

  Saved plan(const Room& room, const Tensor& x) const;

  /// As those of LayerNormMLP.
  void forward(const Context& context, const Saved& saved, const Tensor& y, const Tensor& residual) const;
  void backward(const Context& context, const Saved& saved, const Layouts& y_grad, const InputGrad& x_grad) const;

  /// The output is a sum and no GEMM's product, so its gradient is wanted as a plain layer without a bias wants it.
  const Linear& last_linear() const { return router; }
  bool has_fp8() const { return up.fp8() || down.fp8() || (shared && shared->has_fp8()); }
  Mixture in_plain(const Context& context) const;
};

}  // namespace octavo
