#pragma once

#include <optional>

#include "nn/branch_gate.h"
#include "nn/expert_exchange.h"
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
  std::optional<LayerNormMLP> shared;  ///< its norm is the identity
  float balance = 0;                   ///< see RouteBackward
  Tensor loads;                        ///< likewise
  ExpertExchange exchange;             ///< where it has ranks, `up` and `down` are this one's experts
  Quantizer preactivation_quantizer;   ///< as in LayerNormMLP
  BranchGate shared_gate;

  /// Of the matrices that have a row for each slot, only the activation's input and the adapters' narrow ones are kept.
  struct Saved {
    LayerNorm::Saved norm;
    Tensor logits;
    Routing routing;        ///< of this rank's tokens, among all the experts
    Routing served;         ///< of the exchange's tokens, among this rank's experts. For one rank it is the same
    Layouts preactivation;  ///< absent where no backward pass follows
    Tensor up_narrow;
    Tensor down_narrow;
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

/// Room for so many tokens of each of the `ranks`, and for one's share of the experts.
Routing place_routing(Arena& arena, RouterRule rule, int64_t tokens, int64_t unit, int64_t ranks = 1);

}  // namespace octavo
