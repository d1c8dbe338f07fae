#include "nn/mixture.h"

namespace octavo {
namespace {

/// The sum of a weight's gradient runs over an expert's slots. They must start where an FP8 operand may, and share no
/// block's scale with another expert's.
int64_t slot_unit(const Mixture& mixture, const Room& room) {
  if (!room.for_backward) return 1;
  const auto has_strips = [](const Linear& linear) { return linear.input_quantizer.blocks == Blocks::strips; };
  return has_strips(mixture.up) || has_strips(mixture.down) ? kBlockSize : kPadding;
}

Routing place_routing(const Room& room, const RouterRule& rule, int64_t unit) {
  const int64_t choices = room.rows * rule.top_k;
  const auto ids = [&](int64_t count) { return room.arena.vector(DType::i32, count); };
  return {.rule = rule,
          .unit = unit,
          .experts = ids(choices),
          .weights = room.arena.vector(DType::f32, choices),
          .slots = ids(choices),
          .choices = ids(Routing::most_slots(rule, room.rows, unit)),
          .counts = ids(rule.experts),
          .offsets = ids(rule.experts + 1)};
}

/// Adds to the experts' gradients, and writes those of the normalized input and of the choices.
void experts_backward(const Context& context, const Mixture& mixture, const Mixture::Saved& saved, const Tensor& y_grad,
                      const Tensor& normalized_grad, const Tensor& choice_grads) {
  const Arena::Scope scope(context.scratch);
  const Routing& routing = saved.routing;
  const Context routed = context.on_slots(routing);
  const Layouts preactivation_grad = mixture.up.output_grad(routed, routing.choices.cols);
  {
    const Arena::Scope of_down(context.scratch);
    const Layouts out_grad = mixture.down.output_grad(routed, routing.choices.cols);
    routed.produce(Dispatch{y_grad, routing, true, out_grad});
    mixture.down.backward(routed, out_grad, {}, {}, [&](const Tensor& grad, const Layouts& activated) {
      routed.run(ChoiceGrads{mixture.activation, saved.preactivation, grad, routing, choice_grads});
      routed.produce(ActivationBackward{mixture.activation, saved.preactivation, grad, preactivation_grad, activated});
    });
  }
  mixture.up.backward(routed, preactivation_grad, {}, {}, [&](const Tensor& grad, const Layouts& x) {
    routed.run(Combine{.x = grad, .routing = routing, .out = normalized_grad});
    // Its scale stays that of the forward pass.
    if (x.wanted()) routed.with(Scaling::frozen).produce(Dispatch{saved.normalized, routing, false, x});
  });
}

}  // namespace

Mixture::Saved Mixture::plan(const Room& room, const Tensor& x) const {
  Saved saved{LayerNorm::plan(room, x), room.matrix(x.cols), room.arena.matrix(DType::f32, room.rows, rule.experts),
              place_routing(room, rule, slot_unit(*this, room))};
  if (room.for_backward) saved.preactivation = room.arena.matrix(room.dtype, saved.routing.choices.cols, up.outputs);
  if (shared) saved.shared = shared->plan(room, saved.normalized);
  saved.shared_gate = shared_gate.plan(room);
  return saved;
}

void Mixture::forward(const Context& context, const Saved& saved, const Tensor& y, const Tensor& residual) const {
  const Arena::Scope scope(context.scratch);
  const Routing& routing = saved.routing;
  norm.forward(context, saved.norm, {saved.normalized});
  router.forward(context, {saved.normalized}, saved.logits);
  context.run(RouteTokens{saved.logits, choice_bias, routing, context.live_rows});
  context.run(SortByExpert{routing});
  const auto run_shared = [&](const Tensor& out, const Tensor& addend) {
    if (shared) shared->forward(context, saved.shared, out, addend);
  };
  shared_gate.forward(context, saved.shared_gate, saved.normalized, y, residual, run_shared);

  const Context routed = context.on_slots(routing);
  const int64_t slots = routing.choices.cols;
  const Tensor preactivation = saved.preactivation ? saved.preactivation : context.temporary(slots, up.outputs);
  {
    const Arena::Scope of_up(context.scratch);
    const Layouts x = up.forward_input(routed, slots, {});
    routed.produce(Dispatch{saved.normalized, routing, false, x});
    up.forward(routed, x, preactivation);
  }
  if (!y) return;
  const Layouts activated = down.forward_input(routed, slots, {});
  routed.produce(Activation{activation, preactivation, activated});
  const Tensor outputs = context.temporary(slots, down.outputs);
  down.forward(routed, activated, outputs);
  context.run(Combine{outputs, routing, true, shared ? y : residual, y});
}

void Mixture::backward(const Context& context, const Saved& saved, const Layouts& y_grad,
                       const InputGrad& x_grad) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = saved.normalized.rows;
  const Tensor normalized_grad = context.temporary(rows, router.inputs);
  const Tensor choice_grads = context.scratch.vector(DType::f32, saved.routing.experts.cols);
  experts_backward(context, *this, saved, y_grad.plain, normalized_grad, choice_grads);

  const Tensor term = context.temporary(rows, router.inputs);
  const auto add_term = [&] {
    context.produce(Dropout{.x = term, .addend = normalized_grad, .out = {normalized_grad}});
  };
  const Tensor logits_grad = context.temporary(rows, rule.experts);
  context.run(RouteBackward{saved.logits, saved.routing, choice_grads, balance, logits_grad, loads});
  router.backward_into(context, {logits_grad}, {saved.normalized}, term);
  add_term();
  if (shared) {
    const Tensor own =
        shared_gate.backward(context, saved.shared_gate, saved.normalized, y_grad.plain, normalized_grad);
    const Layouts grad = shared->down.output_grad(context, rows, own);
    if (grad.fp8) context.produce(Cast{own, grad.without_plain()});
    shared->backward(context, saved.shared, grad, {{term}});
    add_term();
  }
  norm.backward(context, saved.norm, normalized_grad, x_grad);
}

Mixture Mixture::in_plain(const Context& context) const {
  Mixture plain = *this;
  for (Linear* linear : {&plain.up, &plain.down}) *linear = linear->in_plain(context);
  if (shared) plain.shared = shared->in_plain(context);
  return plain;
}

}  // namespace octavo
