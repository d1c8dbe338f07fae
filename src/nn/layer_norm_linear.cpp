#include "nn/layer_norm_linear.h"

namespace octavo {

Layouts LayerNormLinear::normalize(const Context& context, const Saved& saved) const {
  const Layouts normalized = linear.forward_input(context, context.all_rows(saved.norm.x.rows), saved.normalized);
  if (norm) {
    norm.forward(context, saved.norm, normalized);
  } else if (linear.fp8()) {
    context.produce(Cast{saved.norm.x, normalized.with_transposed(saved.cast_x).without_plain()});
  }
  return normalized;
}

void LayerNormLinear::forward(const Context& context, const Saved& saved, const Tensor& y) const {
  const Arena::Scope scope(context.scratch);
  linear.forward(context, normalize(context, saved), y, {}, saved.narrow);
}

void LayerNormLinear::backward(const Context& context, const Saved& saved, const Layouts& y_grad,
                               const InputGrad& x_grad) const {
  if (!norm)
    return linear.backward_into(context, y_grad, linear.fp8() ? saved.cast_x : Layouts{saved.norm.x}, x_grad.out.plain);
  const auto through_norm = [&](const auto& grad, const Layouts& normalized) {
    norm.backward(context, saved.norm, grad, x_grad, normalized);
  };
  if (norm.is_identity || context.tensor_ranks() != nullptr)
    return linear.backward(context, y_grad, {saved.normalized}, saved.narrow, through_norm);
  linear.backward_fused(context, y_grad, {saved.normalized}, saved.narrow, through_norm);
}

}  // namespace octavo
