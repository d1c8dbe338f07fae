#pragma once

#include "nn/layer_norm_linear.h"

namespace octavo {

/// Which tokens see which: those of a document, or with a cache those of the sequence that a row continues.
struct Sequences {
  Tensor positions;  ///< int32 [1, rows]
  Documents documents;
  PagedCache cache;
  PagedRows paged;
  Mask dropout;  ///< of the layer
};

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
  Heads heads;
  Tensor rotary_table;  ///< absent in a layer without RoPE
  Linear out;
  int64_t window = 0;    ///< see CausalAttention
  LayerNorm query_norm;  ///< optional: an RMSNorm of each head, before it is turned
  LayerNorm key_norm;

  struct Saved {
    LayerNormLinear::Saved projection;
    Tensor qkv;
    /// The queries and keys that attention reads: `qkv` itself, unless they are normalized. It is as wide either way,
    /// because cuDNN wants one stride for packed documents.
    Tensor turned;
    Tensor mixed;
    Layouts cast_mixed;  ///< the one FP8 copy that is kept: no kernel of ours writes `mixed` in backward
    Tensor log_sums;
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
