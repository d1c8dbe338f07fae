#pragma once

#include "nn/layer_norm_linear.h"
#include "nn/sequences.h"

namespace octavo {

/// The queries, keys and values of a fused projection's output.
struct HeadColumns {
  Tensor q;
  Tensor k;
  Tensor v;
};

HeadColumns heads_in(const Tensor& qkv, const Heads& heads);

/// Norm, the fused projection to queries, keys and values, causal attention, and the output projection.
struct Attention {
  LayerNormLinear qkv;
  QueryKeyTransform transform;
  Linear out;
  int64_t window = 0;     ///< see CausalAttention
  float cap = 0;          ///< likewise
  bool fp8 = false;       ///< likewise; it counts only while `qkv` is in FP8
  Tensor peaks;           ///< optional: see CausalAttentionBackward
  bool has_gate = false;  ///< on the attention's output; `qkv` gives it too, as GatedHeads has them

  struct Saved {
    LayerNormLinear::Saved projection;
    Tensor qkv;
    QueryKeyTransform::Saved turned;
    Tensor mixed;
    Layouts cast_mixed;  ///< the one FP8 copy that is kept: no kernel of ours writes `mixed` in backward
    Tensor log_sums;
    Tensor narrow;  ///< of `out`; see Linear::keep_narrow
    Tensor gates;
  };

  Saved plan(const Room& room, const Tensor& x) const;

  /// All of `forward` up to `saved.mixed`. From there on, rows do not depend on each other.
  void mix(const Context& context, const Saved& saved, const Sequences& sequences) const;

  /// The rest of `forward` after `mix`, for the rows with these ids.
  void finish(const Context& context, const Saved& saved, const Tensor& rows, const Tensor& y,
              const Tensor& residual) const;

  /// y = the attention's output + residual
  void forward(const Context& context, const Saved& saved, const Sequences& sequences, const Tensor& y,
               const Tensor& residual) const;

  /// `y_grad` comes from `out.output_grad`. `x_grad` may use the same space.
  void backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& y_grad,
                const InputGrad& x_grad) const;

  const Linear& last_linear() const { return out; }
  bool has_fp8() const { return qkv.linear.fp8() || out.fp8(); }
  Attention in_plain(const Context& context) const;
};

}  // namespace octavo
