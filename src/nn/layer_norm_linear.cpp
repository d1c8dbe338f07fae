#include "nn/layer_norm_linear.h"

namespace octavo {

void LayerNormLinear::forward(const Context& context, const Saved& saved, const Tensor& y) const {
  const Arena::Scope scope(context.scratch);
  const Layouts normalized = linear.forward_input(context, y.rows, saved.normalized);
  norm.forward(context, saved.norm, normalized);
  linear.forward(context, normalized, y);
}

void LayerNormLinear::backward(const Context& context, const Saved& saved, const Layouts& y_grad,
                               const InputGrad& x_grad) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = saved.norm.x.rows;
  const Tensor normalized_grad = context.temporary(rows, linear.inputs);
  const Layouts normalized = linear.backward_input(context, rows, saved.normalized);
  linear.input_grad(context, y_grad, normalized_grad);
  norm.backward(context, saved.norm, normalized_grad, x_grad, normalized.without_plain());
  linear.add_weight_grad(context, y_grad, normalized);
}

}  // namespace octavo
