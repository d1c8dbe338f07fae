#pragma once

#include "nn/layer_norm.h"
#include "nn/linear.h"

namespace octavo {

/// A norm and the linear layer that reads it. In FP8 the norm's output is never kept.
struct LayerNormLinear {
  LayerNorm norm;  ///< optional on one rank, without an adapter: x is then only cast, and its gradient is plain
  Linear linear;

  struct Saved {
    LayerNorm::Saved norm;
    Tensor normalized;  ///< see Linear::keep_input
    Layouts cast_x;     ///< where there is no norm to write it again
    Tensor narrow;      ///< see Linear::keep_narrow
  };

  /// Rows that were gathered are not kept, but gathered again.
  Saved plan(const Room& room, const Tensor& x) const {
    if (!norm) return {.norm = {x}, .normalized = x, .cast_x = linear.keep_cast_input(room.arena, x.rows)};
    return {LayerNorm::plan(room, x),
            x.rows == room.rows ? linear.keep_input(room) : Tensor{},
            {},
            linear.keep_narrow(room)};
  }

  /// The norm alone, into scratch space.
  Layouts normalize(const Context& context, const Saved& saved) const;
  /// Runs all of `forward` but its last GEMM, and returns that. It takes scratch space.
  Gemm product(const Context& context, const Saved& saved, const Tensor& y) const {
    return linear.product(context, normalize(context, saved), y, saved.narrow);
  }

  void forward(const Context& context, const Saved& saved, const Tensor& y) const;
  void backward(const Context& context, const Saved& saved, const Layouts& y_grad, const InputGrad& x_grad) const;
};

}  // namespace octavo
