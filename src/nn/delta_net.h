#pragma once

#include "nn/layer_norm.h"
#include "nn/linear.h"
#include "nn/sequences.h"

namespace octavo {

/// Norm, two projections, a causal convolution, the gated delta rule, a gated norm, and the output projection.
struct DeltaNet {
  LayerNorm norm;
  DeltaShape shape;  ///< this rank's
  Linear in;         ///< to the queries, keys, values and the output's gate
  Linear gates;      ///< to DeltaRule::gates; never in FP8, since a decay's error compounds over the tokens
  Filters filters;
  Filters filter_grads;
  DecayWeights decay;
  DecayWeights decay_grads;
  LayerNorm head_norm;
  Linear out;

  /// The convolution's output is not kept, since it is quick to find again.
  struct Saved {
    LayerNorm::Saved norm;
    Tensor normalized;
    Tensor projected;
    Tensor gates;
    Tensor mixed;                  ///< the delta rule's output; after `mix`, the gated norm's
    std::array<Tensor, 3> narrow;  ///< of `in`, `gates` and `out`; see Linear::keep_narrow
  };

  Saved plan(const Room& room, const Tensor& x) const;

  /// As those of Attention.
  void mix(const Context& context, const Saved& saved, const Sequences& sequences) const;
  void finish(const Context& context, const Saved& saved, const Tensor& rows, const Tensor& y,
              const Tensor& residual) const;
  void forward(const Context& context, const Saved& saved, const Sequences& sequences, const Tensor& y,
               const Tensor& residual) const;
  void backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& y_grad,
                const InputGrad& x_grad) const;

  const Linear& last_linear() const { return out; }
  bool has_fp8() const { return in.fp8() || out.fp8(); }
  DeltaNet in_plain(const Context& context) const;
};

}  // namespace octavo
