#include "nn/attention.h"

namespace octavo {
namespace {

Tensor queries_of(const Heads& heads, const Tensor& qkv) { return qkv.slice_cols(0, heads.query_cols()); }
Tensor keys_of(const Heads& heads, const Tensor& qkv) { return qkv.slice_cols(heads.query_cols(), heads.key_cols()); }
Tensor values_of(const Heads& heads, const Tensor& qkv) {
  return qkv.slice_cols(heads.query_cols() + heads.key_cols(), heads.key_cols());
}

CausalAttention packed(const Attention& layer, const Attention::Saved& saved, const Documents& documents) {
  const Heads& heads = layer.transform.heads;
  return {.heads = heads,
          .documents = documents,
          .q = queries_of(heads, saved.turned.out),
          .k = keys_of(heads, saved.turned.out),
          .v = values_of(heads, saved.qkv),
          .out = saved.mixed,
          .log_sums = saved.log_sums,
          .window = layer.window,
          .cap = layer.cap,
          .fp8 = layer.fp8 && layer.qkv.linear.fp8()};
}

/// Whether CacheWrite can do all that `transform` does.
bool writes_cache_at_once(const QueryKeyTransform& transform, const Rotation& rotation, const Sequences& sequences) {
  return sequences.cache.pages && rotation.unturned == 0 &&
         (transform.norm == QkNorm::none || (transform.norm == QkNorm::before_rope && rotation.table));
}

/// Leaves the queries and keys turned, and the keys and values in the cache if there is one.
void project(const Context& context, const Attention& layer, const Attention::Saved& saved,
             const Sequences& sequences) {
  const Arena::Scope scope(context.scratch);
  const QueryKeyTransform& transform = layer.transform;
  const Rotation rotation = transform.rotation(context, sequences.positions);
  CacheWrite write{.heads = transform.heads, .cache = sequences.cache, .rows = sequences.paged};
  const bool adapts_rows = layer.qkv.linear.adapts_rows(context);
  if (!layer.has_gate && writes_cache_at_once(transform, rotation, sequences)) {
    write.query_norm = transform.query_norm.weights;
    write.key_norm = transform.key_norm.weights;
    write.rotary_table = rotation.table;
    write.query_table = transform.rope.query_table;
    write.rows.positions = rotation.positions;
    if (!adapts_rows)
      return context.run(GemmThen<CacheWrite>{layer.qkv.product(context, saved.projection, saved.turned.out), write});
    layer.qkv.forward(context, saved.projection, saved.turned.out);
    set_input(write, saved.turned.out);
    return context.run(write);
  }
  if (layer.has_gate) {
    const Tensor projected = context.temporary(saved.qkv.rows, layer.qkv.linear.outputs);
    layer.qkv.forward(context, saved.projection, projected);
    context.run(SplitGates{projected, {transform.heads.size, saved.qkv, saved.gates}});
    transform.forward(context, saved.turned, rotation, saved.qkv);
  } else if (adapts_rows) {
    layer.qkv.forward(context, saved.projection, saved.qkv);
    transform.forward(context, saved.turned, rotation, saved.qkv);
  } else {
    transform.forward(context, saved.turned, rotation, layer.qkv.product(context, saved.projection, saved.qkv));
  }
  if (!sequences.cache.pages) return;
  set_input(write, saved.turned.out);
  write.v = values_of(transform.heads, saved.qkv);
  context.run(write);
}

void attend_with_cache(const Context& context, const CausalAttention& op, const Sequences& sequences) {
  PagedAttention singles{op.heads, op.q, sequences.cache, sequences.paged, op.out, op.window, op.cap};
  const PagedAttention tiles = singles;
  singles.rows.tile_count = 0;
  singles.beside_tiles = tiles.rows.tile_count > 0;
  if (tiles.rows.tile_count > 0) context.run(tiles);
  if (singles.rows.singles > 0) context.run(singles);
}

void backward_with_gate(const Context& context, const Attention& layer, const Attention::Saved& saved,
                        const Sequences& sequences, const Layouts& y_grad, const InputGrad& x_grad) {
  const Arena::Scope scope(context.scratch);
  const QueryKeyTransform& transform = layer.transform;
  const int64_t rows = saved.qkv.rows;
  GatedHeads grads{transform.heads.size, context.temporary(rows, saved.qkv.cols),
                   context.temporary(rows, saved.gates.cols)};
  {
    const Arena::Scope of_attention(context.scratch);
    const Tensor mixed_grad = context.temporary(rows, saved.mixed.cols);
    layer.out.backward(context, y_grad, {}, saved.narrow, [&](const Tensor& grad, const Layouts& gated) {
      context.run(
          GateBackward{{saved.mixed, saved.gates, {}, gated, context.live_rows}, grad, mixed_grad, grads.gates});
    });
    const auto [q_grad, k_grad, v_grad] = heads_in(grads.qkv, transform.heads);
    context.run(CausalAttentionBackward{packed(layer, saved, sequences.documents), mixed_grad, q_grad, k_grad, v_grad,
                                        layer.qkv.linear.fp8(), layer.peaks});
  }
  const Rotation rotation = transform.rotation(context, sequences.positions);
  const Tensor turned_grad = grads.qkv;
  if (transform.is_one_producer(rotation)) grads.qkv = context.temporary(rows, saved.qkv.cols);
  transform.backward(context, saved.turned, rotation, saved.qkv, turned_grad, {grads.qkv});
  const Layouts projected_grad = layer.qkv.linear.output_grad(context, rows);
  context.produce(JoinGates{grads, projected_grad});
  layer.qkv.backward(context, saved.projection, projected_grad, x_grad);
}

}  // namespace

HeadColumns heads_in(const Tensor& qkv, const Heads& heads) {
  return {queries_of(heads, qkv), keys_of(heads, qkv), values_of(heads, qkv)};
}

Attention::Saved Attention::plan(const Room& room, const Tensor& x) const {
  const Tensor projected = room.matrix(qkv.linear.outputs - (has_gate ? out.inputs : 0));
  return {qkv.plan(room, x),
          projected,
          transform.plan(room, projected),
          room.matrix(out.inputs),
          has_gate ? Layouts{} : out.keep_cast_input(room.arena, room.rows),
          room.arena.vector(DType::f32, room.rows * transform.heads.queries),
          out.keep_narrow(room),
          has_gate ? room.matrix(out.inputs) : Tensor{}};
}

void Attention::mix(const Context& context, const Saved& saved, const Sequences& sequences) const {
  project(context, *this, saved, sequences);
  const CausalAttention attention = packed(*this, saved, sequences.documents);
  sequences.cache.pages ? attend_with_cache(context, attention, sequences) : context.run(attention);
  if (has_gate) context.run(Gate{saved.mixed, saved.gates, {}, {saved.mixed}});
}

void Attention::finish(const Context& context, const Saved& saved, const Tensor& rows, const Tensor& y,
                       const Tensor& residual) const {
  const Arena::Scope scope(context.scratch);
  const Layouts mixed = out.forward_input(context, rows.cols, {});
  context.produce(Gather{.table = saved.mixed, .ids = rows, .out = mixed});
  out.forward(context, mixed, y, residual);
}

void Attention::forward(const Context& context, const Saved& saved, const Sequences& sequences, const Tensor& y,
                        const Tensor& residual) const {
  const bool has_cache = static_cast<bool>(sequences.cache.pages);
  // A backward pass reads the attention's output as it was before the gate.
  const bool gates_apart = has_gate && !has_cache;
  const CausalAttention attention = packed(*this, saved, sequences.documents);
  has_cache ? mix(context, saved, sequences) : project(context, *this, saved, sequences);
  if (gates_apart) context.run(attention);
  const Arena::Scope scope(context.scratch);
  const Layouts mixed =
      out.forward_input(context, y.rows, gates_apart ? Tensor{} : saved.mixed).with_transposed(saved.cast_mixed);
  const Cast cast{saved.mixed, mixed.without_plain()};
  if (gates_apart) {
    context.produce(Gate{saved.mixed, saved.gates, {}, mixed});
  } else {
    has_cache ? context.produce(cast) : context.produce(attention, cast);
  }
  out.forward(context, mixed, y, residual, saved.narrow);
}

void Attention::backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& y_grad,
                         const InputGrad& x_grad) const {
  if (has_gate) return backward_with_gate(context, *this, saved, sequences, y_grad, x_grad);
  const Arena::Scope scope(context.scratch);
  const Heads& heads = transform.heads;
  const int64_t rows = saved.qkv.rows;
  const Tensor grad = context.temporary(rows, saved.qkv.cols);
  Layouts mixed = saved.cast_mixed;
  mixed.plain = saved.mixed;
  out.backward_fused(context, y_grad, mixed, saved.narrow, [&](const Gemm& mixed_grad, const Layouts& /*nothing*/) {
    const auto [q_grad, k_grad, v_grad] = heads_in(grad, heads);
    context.run(GemmThen<CausalAttentionBackward>{
        mixed_grad, {packed(*this, saved, sequences.documents), {}, q_grad, k_grad, v_grad, qkv.linear.fp8(), peaks}});
  });

  const Rotation rotation = transform.rotation(context, sequences.positions);
  const Layouts qkv_grad = qkv.linear.output_grad(context, rows, transform.is_one_producer(rotation) ? Tensor{} : grad);
  transform.backward(context, saved.turned, rotation, saved.qkv, grad, qkv_grad);
  qkv.backward(context, saved.projection, qkv_grad, x_grad);
}

Attention Attention::in_plain(const Context& context) const {
  Attention plain = *this;
  for (Linear* linear : {&plain.qkv.linear, &plain.out}) *linear = linear->in_plain(context);
  return plain;
}

}  // namespace octavo
