#include "nn/layer_norm_mlp.h"

namespace octavo {
namespace {

/// The adapters' kernel activates too, which spares writing the GEMM's output a second time.
void activate_adapted(const Context& context, const LayerNormMLP& mlp, const LayerNormMLP::Saved& saved,
                      const Layouts& out) {
  const Linear& up = mlp.up.linear;
  const Layouts x = mlp.up.normalize(context, saved.up);
  const Tensor preactivation = context.temporary(x.plain.rows, up.outputs);
  context.run(up.product(context, x, preactivation));
  context.run(AddAdapters{up.adapters, context.adapters, x.plain, preactivation, out.plain, mlp.activation});
  if (out.fp8) context.produce(Cast{out.plain, out.without_plain()});
}

void activate(const Context& context, const LayerNormMLP& mlp, const LayerNormMLP::Saved& saved, const Layouts& out) {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = context.all_rows(saved.up.norm.x.rows);
  const Linear& up = mlp.up.linear;
  if (up.adapts_rows(context) && is_gated(mlp.activation)) return activate_adapted(context, mlp, saved, out);
  Activation op{.kind = mlp.activation,
                .x = saved.preactivation.plain,
                .out = out,
                .cast_x = saved.preactivation.without_plain()};
  if (mlp.fused && !up.adapts_rows(context)) {
    const Tensor preactivation = op.x ? op.x : context.passing(rows, up.outputs);
    return context.produce(mlp.up.product(context, saved.up, preactivation), op);
  }
  if (!op.x) op.x = context.temporary(rows, up.outputs);
  mlp.up.forward(context, saved.up, op.x);
  context.produce(op);
}

}  // namespace

LayerNormMLP::Saved LayerNormMLP::plan(const Room& room, const Tensor& x) const {
  Saved saved{.up = up.plan(room, x), .activated = down.keep_input(room), .narrow = down.keep_narrow(room)};
  if (!room.for_backward) return saved;
  saved.preactivation = preactivation_quantizer.place(room.arena, room.rows, up.linear.outputs, {.rowwise = true});
  if (!preactivation_quantizer) saved.preactivation.plain = room.matrix(up.linear.outputs);
  return saved;
}

void LayerNormMLP::forward(const Context& context, const Saved& saved, const Tensor& y, const Tensor& residual) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = context.all_rows(saved.up.norm.x.rows);
  const Layouts activated =
      y || saved.narrow ? down.forward_input(context, rows, saved.activated) : Layouts{saved.activated};
  activate(context, *this, saved, activated);
  if (y) return down.forward(context, activated, y, residual, saved.narrow);
  if (saved.narrow) down.product(context, activated, {}, saved.narrow);
}

void LayerNormMLP::backward(const Context& context, const Saved& saved, const Layouts& y_grad,
                            const InputGrad& x_grad) const {
  const Arena::Scope scope(context.scratch);
  const Layouts& preactivation = saved.preactivation;
  const Layouts preactivation_grad = up.linear.output_grad(context, context.all_rows(saved.up.norm.x.rows));
  const auto op = [&](const Tensor& grad, const Layouts& activated) {
    return ActivationBackward{activation,
                              preactivation.fp8 ? preactivation.fp8 : preactivation.plain,
                              grad,
                              preactivation_grad,
                              activated,
                              {},
                              preactivation.scale};
  };
  if (fused) {
    down.backward_fused(context, y_grad, {saved.activated}, saved.narrow,
                        [&](const Gemm& grad, const Layouts& activated) { context.produce(grad, op({}, activated)); });
  } else {
    down.backward(context, y_grad, {saved.activated}, saved.narrow,
                  [&](const Tensor& grad, const Layouts& activated) { context.produce(op(grad, activated)); });
  }
  up.backward(context, saved.up, preactivation_grad, x_grad);
}

LayerNormMLP LayerNormMLP::in_plain(const Context& context) const {
  LayerNormMLP plain = *this;
  for (Linear* linear : {&plain.up.linear, &plain.down}) *linear = linear->in_plain(context);
  plain.fused = false;
  return plain;
}

}  // namespace octavo
