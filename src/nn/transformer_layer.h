#pragma once

#include "nn/attention.h"
#include "nn/delta_net.h"
#include "nn/mixture.h"
#include "nn/sublayer.h"

namespace octavo {

/// What lets a token see the others. Besides a sublayer's methods, each kind has `mix` and `finish`.
using Mixer = Sublayer<Attention, DeltaNet>;
/// What works on each token alone.
using FeedForward = Sublayer<LayerNormMLP, Mixture>;

/// A mixer and a feed-forward. Each one's last GEMM adds its output to the residual stream, unless a norm, dropout or
/// the sum over ranks that split the layer comes between. Such ranks' stream has only their own rows.
struct TransformerLayer {
  Mixer mixer;
  FeedForward feed_forward;
  std::array<LayerNorm, 2> post_norms;  ///< optional: on each one's output

  struct Saved {
    Tensor x;
    Mixer::Saved mixer;
    Tensor middle;  ///< the stream between the two
    FeedForward::Saved feed_forward;
    std::array<LayerNorm::Saved, 2> post_norms;
  };

  /// All but the feed-forward's part, which may lie elsewhere.
  Saved plan(const Room& room, const Tensor& x) const;

  /// The first half of `forward`, up to `saved.middle`.
  void run_mixer(const Context& context, const Saved& saved, const Sequences& sequences) const;
  /// `y` may be the input's own place, or absent to fill `saved` alone.
  void forward(const Context& context, const Saved& saved, const Sequences& sequences, const Tensor& y) const;

  /// The part of `forward` that every row needs, because later rows depend on it.
  void mix(const Context& context, const Saved& saved, const Sequences& sequences) const;
  /// The rest, for the rows with these ids.
  void finish(const Context& context, const Saved& saved, const Tensor& rows, const Tensor& y) const;

  /// The layouts in which `backward` expects the gradient of y, within `space`.
  Layouts output_grad(const Context& context, const Layouts& space, const Mask& dropout) const;

  /// Works in place: `space` holds its `output_grad` before, and `x_grad` may lie in it too.
  void backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& space,
                const Layouts& x_grad) const;
};

}  // namespace octavo
