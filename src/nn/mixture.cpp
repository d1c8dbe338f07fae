#include "nn/mixture.h"

namespace octavo {
namespace {

/// In scratch space. The backward pass makes it again, which costs little beside keeping it for every layer.
Tensor normalized_input(const Context& context, const Mixture& mixture, const Mixture::Saved& saved) {
  const Tensor normalized = context.temporary(saved.norm.x.rows, saved.norm.x.cols);
  mixture.norm.forward(context, saved.norm, {normalized});
  return normalized;
}

LayerNormMLP::Saved reading(LayerNormMLP::Saved saved, const Tensor& x) {
  saved.up.norm.x = x;
  return saved;
}

/// Where the tokens have adapters of their own, so have their slots. It may take scratch space.
Context on_adapted_slots(const Context& context, const Mixture& mixture, const Routing& routing) {
  const Context routed = context.on_slots(routing);
  if (!mixture.up.adapts_rows(context)) return routed;
  const int64_t count = routing.experts.cols;
  auto* tiles = static_cast<AdapterTile*>(context.scratch.bytes(count * int64_t{sizeof(AdapterTile)}));
  context.run(TileSlots{context.adapters, routing, tiles});
  return routed.with_adapters({tiles, count});
}

/// Whether the activation goes with its GEMM, in both passes. An inspector would read the rows that this leaves out.
bool fuses(const Context& context, const Mixture& mixture, const Mixture::Saved& saved) {
  const auto suits = [](const Linear& one) {
    return one.fp8() && one.input_quantizer.blocks == Blocks::none && !one.lora;
  };
  return saved.preactivation.wanted() && context.inspector == nullptr && suits(mixture.up) && suits(mixture.down);
}

/// y = `addend` + the routed experts' sum. Without `y` it only saves what the backward pass reads.
void experts_forward(const Context& context, const Mixture& mixture, const Mixture::Saved& saved,
                     const Tensor& normalized, const Tensor& y, const Tensor& addend) {
  const Linear& up = mixture.up;
  const Linear& down = mixture.down;
  const Context routed = on_adapted_slots(context, mixture, saved.served);
  const int64_t slots = saved.served.choices.cols;
  const Layouts activated = y || saved.down_narrow ? down.forward_input(routed, slots, {}) : Layouts{};
  {
    const Arena::Scope of_up(context.scratch);
    const Layouts& kept = saved.preactivation;
    const Layouts x = up.forward_input(routed, slots, {});
    mixture.exchange.dispatch(context, normalized, up.input_quantizer, saved.served, x);
    Activation op{mixture.activation, kept.plain, activated, {}, kept.without_plain()};
    if (fuses(context, mixture, saved)) {
      routed.produce(up.product(routed, x, op.x ? op.x : context.passing(slots, up.outputs)), op);
    } else {
      if (!op.x) op.x = context.temporary(slots, up.outputs);
      up.forward(routed, x, op.x, {}, saved.up_narrow);
      if (activated.wanted() || kept.fp8) routed.produce(op);
    }
  }
  if (y) {
    const Tensor outputs = context.temporary(slots, down.outputs);
    down.forward(routed, activated, outputs, {}, saved.down_narrow);
    mixture.exchange.combine(context, {outputs, saved.served, true, addend, y});
  } else if (saved.down_narrow) {
    down.product(routed, activated, {}, saved.down_narrow);
  }
}

/// Adds to the experts' gradients, and writes those of the normalized input and of the served choices.
void experts_backward(const Context& context, const Mixture& mixture, const Mixture::Saved& saved,
                      const Tensor& normalized, const Tensor& y_grad, const Tensor& normalized_grad,
                      const Tensor& choice_grads) {
  const Arena::Scope scope(context.scratch);
  const ExpertExchange& exchange = mixture.exchange;
  const Routing& routing = saved.served;
  const Context routed = context.on_slots(routing);
  const Layouts preactivation_grad = mixture.up.output_grad(routed, routing.choices.cols);
  {
    const Arena::Scope of_down(context.scratch);
    const Layouts out_grad = mixture.down.output_grad(routed, routing.choices.cols);
    {
      // In FP8 it would be rounded twice, since its weight comes between.
      const Arena::Scope gathered(context.scratch);
      routed.produce(Dispatch{exchange.gather(context, y_grad), routing, true, out_grad});
    }
    const Layouts& kept = saved.preactivation;
    const Tensor x = kept.fp8 ? kept.fp8 : kept.plain;
    const auto through_activation = [&](const Tensor& grad, const Layouts& activated) {
      return ActivationBackward{mixture.activation, x, grad, preactivation_grad, activated, {}, kept.scale};
    };
    const auto to_choices = [&](const Tensor& grad) {
      routed.run(ChoiceGrads{mixture.activation, x, grad, routing, choice_grads, kept.scale});
    };
    if (fuses(context, mixture, saved)) {
      mixture.down.backward_fused(routed, out_grad, {}, {}, [&](Gemm grad, const Layouts& activated) {
        grad.out = context.temporary(grad.out.rows, grad.out.cols);
        routed.produce(grad, through_activation({}, activated));
        to_choices(grad.out);
      });
    } else {
      mixture.down.backward(routed, out_grad, {}, saved.down_narrow, [&](const Tensor& grad, const Layouts& activated) {
        to_choices(grad);
        routed.produce(through_activation(grad, activated));
      });
    }
  }
  mixture.up.backward(routed, preactivation_grad, {}, saved.up_narrow, [&](const Tensor& grad, const Layouts& x) {
    exchange.combine(context, {.x = grad, .routing = routing, .out = normalized_grad});
    // Its scale stays that of the forward pass.
    if (x.wanted())
      exchange.dispatch(context.with(Scaling::frozen), normalized, mixture.up.input_quantizer, routing, x);
  });
}

}  // namespace

Routing place_routing(Arena& arena, RouterRule rule, int64_t tokens, int64_t unit, int64_t ranks) {
  rule.experts /= ranks;
  const int64_t choices = ranks * tokens * rule.top_k;
  const auto ids = [&](int64_t count) { return arena.vector(DType::i32, count); };
  return {.rule = rule,
          .unit = unit,
          .experts = ids(choices),
          .weights = arena.vector(DType::f32, choices),
          .slots = ids(choices),
          .choices = ids(Routing::most_slots(rule, ranks * tokens, unit)),
          .counts = ids(rule.experts),
          .offsets = ids(rule.experts + 1),
          .ranks = ranks};
}

Mixture::Saved Mixture::plan(const Room& room, const Tensor& x) const {
  const int64_t unit = room.for_backward ? kSlotsInUnit : 1;
  Saved saved{.norm = LayerNorm::plan(room, x),
              .logits = room.arena.matrix(DType::f32, room.rows, rule.experts),
              .served = place_routing(room.arena, rule, room.rows, unit, exchange.size())};
  saved.routing = exchange.size() > 1 ? place_routing(room.arena, rule, room.rows, 1) : saved.served;
  if (shared) saved.shared = shared->plan(room, x);
  saved.shared_gate = shared_gate.plan(room);
  if (!room.for_backward) return saved;
  const Room of_slots{room.arena, room.dtype, saved.served.choices.cols};
  saved.preactivation = preactivation_quantizer.place(room.arena, of_slots.rows, up.outputs, {.rowwise = true});
  if (!preactivation_quantizer) saved.preactivation.plain = of_slots.matrix(up.outputs);
  saved.up_narrow = up.keep_narrow(of_slots);
  saved.down_narrow = down.keep_narrow(of_slots);
  return saved;
}

void Mixture::forward(const Context& context, const Saved& saved, const Tensor& y, const Tensor& residual) const {
  const Arena::Scope scope(context.scratch);
  const Tensor normalized = normalized_input(context, *this, saved);
  router.forward(context, {normalized}, saved.logits);
  context.run(RouteTokens{saved.logits, choice_bias, saved.routing, context.live_rows, context.row_ids});
  context.run(SortByExpert{saved.routing});
  exchange.share_choices(context, saved.routing, saved.served);
  shared_gate.forward(context, saved.shared_gate, normalized, y, residual,
                      [&](const Tensor& out, const Tensor& addend) {
                        if (shared) shared->forward(context, reading(saved.shared, normalized), out, addend);
                      });
  experts_forward(context, *this, saved, normalized, y, shared ? y : residual);
}

void Mixture::backward(const Context& context, const Saved& saved, const Layouts& y_grad,
                       const InputGrad& x_grad) const {
  const Arena::Scope scope(context.scratch);
  const Tensor normalized = normalized_input(context, *this, saved);
  const int64_t rows = normalized.rows;
  const Tensor normalized_grad = context.temporary(rows, router.inputs);
  const Tensor choice_grads = context.scratch.vector(DType::f32, saved.served.experts.cols);
  experts_backward(context, *this, saved, normalized, y_grad.plain, normalized_grad, choice_grads);

  const Tensor logits_grad = context.temporary(rows, rule.experts);
  context.run(RouteBackward{saved.logits, saved.routing, exchange.sum_own_part(context, choice_grads), balance,
                            logits_grad, loads});
  const Tensor term = context.temporary(rows, router.inputs);
  router.backward_into(context, {logits_grad}, {normalized}, term);
  context.produce(Dropout{.x = term, .addend = normalized_grad, .out = {normalized_grad}});
  if (shared) {
    const Tensor own = shared_gate.backward(context, saved.shared_gate, normalized, y_grad.plain, normalized_grad);
    const Layouts grad = shared->down.output_grad(context, rows, own);
    if (grad.fp8) context.produce(Cast{own, grad.without_plain()});
    shared->backward(context, reading(saved.shared, normalized), grad, {{normalized_grad}, normalized_grad});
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
