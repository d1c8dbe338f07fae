#pragma once

#include "nn/split_rows.h"

namespace octavo {

/// Where a backward pass sends the gradient of its input.
struct InputGrad {
  Layouts out;
  Tensor residual;  ///< optional: added to it, and may be `out.plain`
};

/// LayerNorm or RMSNorm. Where ranks split the layers, x and its gradient are this rank's rows, and y is all of them.
struct LayerNorm {
  NormWeights weights;
  Tensor gain_grad;
  Tensor bias_grad;
  /// In a layer with no norm before its sublayers: it only does a norm's other work, of casting, gathering and adding.
  bool is_identity = false;

  explicit operator bool() const { return weights.gain || is_identity; }

  struct Saved {
    Tensor x;
    Tensor statistics;
  };

  /// `x` is where the input will lie. It must stay there until the backward pass.
  static Saved plan(const Room& room, const Tensor& x) { return {x, room.arena.vector(DType::f32, 2 * x.rows)}; }

  void forward(const Context& context, const Saved& saved, const Layouts& y) const {
    const Arena::Scope scope(context.scratch);
    const RowGather out(context, y);
    const Context own = context.on_own_rows();
    is_identity ? own.produce(Cast{saved.x, out.own()})
                : own.produce(Norm{weights, saved.x, saved.statistics, out.own()});
    out.finish();
  }

  /// Writes `y` again on the way, if it asks for anything.
  void backward(const Context& context, const Saved& saved, const Tensor& y_grad, const InputGrad& x_grad,
                const Layouts& y = {}) const {
    const Arena::Scope scope(context.scratch);
    const RowGather again(context, y);
    const Context own = context.on_own_rows();
    const Tensor grad = sum_own_rows(context, y_grad);
    if (is_identity) {
      // Its scale stays that of the forward pass.
      if (y.wanted()) own.with(Scaling::frozen).produce(Cast{saved.x, again.own()});
      own.produce(Dropout{.x = grad, .addend = x_grad.residual, .out = x_grad.out});
    } else {
      own.produce(NormBackward{weights, saved.x, saved.statistics, grad, x_grad.residual, gain_grad, bias_grad,
                               x_grad.out, again.own()});
    }
    again.finish();
  }

  /// The same on the product of a GEMM, for a real norm on one rank.
  void backward(const Context& context, const Saved& saved, const Gemm& y_grad, const InputGrad& x_grad,
                const Layouts& y) const {
    context.produce(
        y_grad,
        NormBackward{weights, saved.x, saved.statistics, {}, x_grad.residual, gain_grad, bias_grad, x_grad.out, y});
  }
};

}  // namespace octavo
