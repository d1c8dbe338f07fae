#pragma once

#include "nn/layer_norm.h"
#include "nn/linear.h"

namespace octavo {

/// A norm and the linear layer that reads it. In FP8 the norm's output is never kept.
struct LayerNormLinear {
  LayerNorm norm;
  Linear linear;

  struct Saved {
    LayerNorm::Saved norm;
    Tensor normalized;  ///< see Linear::keep_input
  };

  /// Rows that were gathered are not kept, but gathered again.
  Saved plan(const Room& room, const Tensor& x) const {
    return {LayerNorm::plan(room, x), x.rows == room.rows ? linear.keep_input(room) : Tensor{}};
  }

  /// The norm alone, into scratch space.
  Layouts normalize(const Context& context, const Saved& saved) const;

  void forward(const Context& context, const Saved& saved, const Tensor& y) const;
  void backward(const Context& context, const Saved& saved, const Layouts& y_grad, const InputGrad& x_grad) const;
};

}  // namespace octavo
