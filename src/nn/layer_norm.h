#pragma once

#include "nn/context.h"

namespace octavo {

/// Where a backward pass sends the gradient of its input.
struct InputGrad {
  Layouts out;
  Tensor residual;  ///< optional: added to it, and may be `out.plain`
};

/// LayerNorm or RMSNorm.
struct LayerNorm {
  NormWeights weights;
  Tensor gain_grad;
  Tensor bias_grad;

  struct Saved {
    Tensor x;
    Tensor statistics;
  };

  /// `x` is where the input will lie. It must stay there until the backward pass.
  static Saved plan(const Room& room, const Tensor& x) { return {x, room.arena.vector(DType::f32, 2 * room.rows)}; }

  void forward(const Context& context, const Saved& saved, const Layouts& y) const {
    context.produce(Norm{weights, saved.x, saved.statistics, y});
  }

  /// Writes `y` again on the way, if it asks for anything.
  void backward(const Context& context, const Saved& saved, const Tensor& y_grad, const InputGrad& x_grad,
                const Layouts& y = {}) const {
    context.produce(
        NormBackward{weights, saved.x, saved.statistics, y_grad, x_grad.residual, gain_grad, bias_grad, x_grad.out, y});
  }
};

}  // namespace octavo
