#pragma once

#include <optional>

#include "nn/plain_branch.h"

namespace octavo {

/// Scales each row of a branch's output by the sigmoid of a projection of its input, as Qwen does for a shared expert.
/// Without a `linear` it changes nothing.
struct BranchGate {
  std::optional<Linear> linear;  ///< of one output, and never in FP8

  struct Saved {
    Tensor branch;
    Tensor logits;
    Tensor narrow;  ///< see Linear::keep_narrow
  };

  Saved plan(const Room& room) const {
    return linear ? Saved{room.matrix(linear->inputs), room.matrix(1), linear->keep_narrow(room)} : Saved{};
  }

  /// y = the gated branch + residual. `run(out, addend)` is the branch. Without `y` it only fills `saved`.
  template <class Run>
  void forward(const Context& context, const Saved& saved, const Tensor& x, const Tensor& y, const Tensor& residual,
               const Run& run) const {
    if (!linear) return run(y, residual);
    run(saved.branch, Tensor{});
    linear->forward(context, {x}, saved.logits, {}, saved.narrow);
    if (y) context.run(Gate{.x = saved.branch, .gate = saved.logits, .out = {y}, .addend = residual});
  }

  /// Adds to `x_grad`, and returns the gradient of the branch, which may lie in scratch space.
  Tensor backward(const Context& context, const Saved& saved, const Tensor& x, const Tensor& y_grad,
                  const Tensor& x_grad) const {
    if (!linear) return y_grad;
    const GateBackward op{{.x = saved.branch, .gate = saved.logits, .live_rows = context.live_rows},
                          y_grad,
                          context.temporary(y_grad.rows, y_grad.cols),
                          context.temporary(y_grad.rows, 1)};
    context.run(op);
    add_plain_branch(context, *linear, op.gate_grad, x, saved.narrow, x_grad);
    return op.x_grad;
  }
};

}  // namespace octavo
