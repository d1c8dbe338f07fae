#pragma once

#include "nn/attention.h"
#include "nn/layer_norm_mlp.h"

namespace octavo {

/// Attention and an MLP, each normalized first and added to the residual stream by its last GEMM, or else
/// by its dropout. So is the sum of ranks that split the layer, whose stream has only their own rows.
struct TransformerLayer {
  Attention attention;
  LayerNormMLP mlp;

  struct Saved {
    Attention::Saved attention;
    LayerNormMLP::Saved mlp;

    const Tensor& x() const { return attention.projection.norm.x; }
    const Tensor& middle() const { return mlp.up.norm.x; }
  };

  /// The first half of `forward`, up to `saved.middle()`.
  void attend(const Context& context, const Saved& saved, const Sequences& sequences) const;
  /// `y` may be the input's own place, or absent to fill `saved` alone.
  void forward(const Context& context, const Saved& saved, const Sequences& sequences, const Tensor& y) const;

  /// The rest of `forward` after `attention.mix`, in place, for some rows of the input and of what that mixed.
  void finish(const Context& context, const Layouts& mixed, const Tensor& stream) const;

  /// The layouts in which `backward` expects the gradient of y, within `space`.
  Layouts output_grad(const Context& context, const Layouts& space, const Mask& dropout) const;

  /// Works in place: `space` holds its `output_grad` before, and `x_grad` may lie in it too.
  void backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& space,
                const Layouts& x_grad) const;
};

}  // namespace octavo
