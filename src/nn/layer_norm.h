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

  explicit operator bool() const { return static_cast<bool>(weights.gain); }

  struct Saved {
    Tensor x;
    Tensor statistics;
  };

  /// `x` is where the input will lie. It must stay there until the backward pass.
  static Saved plan(const Room& room, const Tensor& x) { return {x, room.arena.vector(DType::f32, 2 * x.rows)}; }

  void forward(const Context& context, const Saved& saved, const Layouts& y) const {
    const Arena::Scope scope(context.scratch);
    const RowGather out(context, y);
    context.on_own_rows().produce(Norm{weights, saved.x, saved.statistics, out.own()});
    out.finish();
  }

  /// Writes `y` again on the way, if it asks for anything.
  void backward(const Context& context, const Saved& saved, const Tensor& y_grad, const InputGrad& x_grad,
                const Layouts& y = {}) const {
    const Arena::Scope scope(context.scratch);
    const RowGather again(context, y);
    context.on_own_rows().produce(NormBackward{weights, saved.x, saved.statistics, sum_own_rows(context, y_grad),
                                               x_grad.residual, gain_grad, bias_grad, x_grad.out, again.own()});
    again.finish();
  }
};

}  // namespace octavo
