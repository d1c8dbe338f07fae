#include "nn/attention.h"

#include <array>

namespace octavo {
namespace {

Tensor queries_of(const Heads& heads, const Tensor& qkv) { return qkv.slice_cols(0, heads.query_cols()); }
Tensor keys_of(const Heads& heads, const Tensor& qkv) { return qkv.slice_cols(heads.query_cols(), heads.key_cols()); }
Tensor values_of(const Heads& heads, const Tensor& qkv) {
  return qkv.slice_cols(heads.query_cols() + heads.key_cols(), heads.key_cols());
}

Rotation rotation_of(const Attention& layer, const Sequences& sequences) {
  return {layer.rotary_table, sequences.positions, layer.heads.queries + layer.heads.keys};
}

bool normalizes_heads(const Attention& layer) { return static_cast<bool>(layer.query_norm); }

/// For the queries, and for the keys.
std::array<NormedRope, 2> normed_ropes(const Attention& layer, const Attention::Saved& saved,
                                       const Sequences& sequences) {
  const Heads& heads = layer.heads;
  const NormWeights& query = layer.query_norm.weights;
  const NormWeights& key = layer.key_norm.weights;
  return {{{{layer.rotary_table, sequences.positions, heads.queries},
            query.gain,
            query.epsilon,
            queries_of(heads, saved.qkv),
            queries_of(heads, saved.turned)},
           {{layer.rotary_table, sequences.positions, heads.keys},
            key.gain,
            key.epsilon,
            keys_of(heads, saved.qkv),
            keys_of(heads, saved.turned)}}};
}

CausalAttention packed(const Attention& layer, const Attention::Saved& saved, const Documents& documents) {
  const Heads& heads = layer.heads;
  return {.heads = heads,
          .documents = documents,
          .q = queries_of(heads, saved.turned),
          .k = keys_of(heads, saved.turned),
          .v = values_of(heads, saved.qkv),
          .out = saved.mixed,
          .log_sums = saved.log_sums,
          .window = layer.window};
}

/// Leaves the queries and keys turned, and the keys and values in the cache if there is one.
void project(const Context& context, const Attention& layer, const Attention::Saved& saved,
             const Sequences& sequences) {
  const Arena::Scope scope(context.scratch);
  const Linear& linear = layer.qkv.linear;
  const Layouts normalized = layer.qkv.normalize(context, saved.projection);
  if (normalizes_heads(layer)) {
    linear.forward(context, normalized, saved.qkv);
    for (const NormedRope& op : normed_ropes(layer, saved, sequences)) context.run(op);
    const CausalAttention turned = packed(layer, saved, {});
    if (sequences.cache.pages)
      context.run(CacheWrite{layer.heads, {}, turned.q, turned.k, turned.v, sequences.cache, sequences.paged});
  } else if (sequences.cache.pages) {
    linear.forward_then(context, normalized, saved.qkv,
                        CacheWrite{.heads = layer.heads,
                                   .rotary_table = layer.rotary_table,
                                   .cache = sequences.cache,
                                   .rows = sequences.paged});
  } else if (layer.rotary_table) {
    linear.forward_then(context, normalized, saved.qkv, Rope{rotation_of(layer, sequences)});
  } else {
    linear.forward(context, normalized, saved.qkv);
  }
}

void attend_with_cache(const Context& context, const CausalAttention& op, const Sequences& sequences) {
  PagedAttention singles{op.heads, op.q, sequences.cache, sequences.paged, op.out, op.window};
  const PagedAttention tiles = singles;
  singles.rows.tile_count = 0;
  singles.beside_tiles = tiles.rows.tile_count > 0;
  if (tiles.rows.tile_count > 0) context.run(tiles);
  if (singles.rows.singles > 0) context.run(singles);
}

}  // namespace

HeadColumns heads_in(const Tensor& qkv, const Heads& heads) {
  return {queries_of(heads, qkv), keys_of(heads, qkv), values_of(heads, qkv)};
}

Attention::Saved Attention::plan(const Room& room, const Tensor& x) const {
  const Tensor projected = room.matrix(qkv.linear.outputs);
  return {qkv.plan(room, x),
          projected,
          normalizes_heads(*this) ? room.matrix(projected.cols) : projected,
          room.matrix(out.inputs),
          out.keep_cast_input(room.arena, room.rows),
          room.arena.vector(DType::f32, room.rows * heads.queries)};
}

void Attention::mix(const Context& context, const Saved& saved, const Sequences& sequences) const {
  project(context, *this, saved, sequences);
  const CausalAttention attention = packed(*this, saved, sequences.documents);
  if (sequences.cache.pages) {
    attend_with_cache(context, attention, sequences);
  } else {
    context.run(attention);
  }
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
  mix(context, saved, sequences);
  const Arena::Scope scope(context.scratch);
  const Layouts mixed = out.forward_input(context, y.rows, saved.mixed).with_transposed(saved.cast_mixed);
  context.produce(Cast{saved.mixed, mixed.without_plain()});
  out.forward(context, mixed, y, residual);
}

void Attention::backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& y_grad,
                         const InputGrad& x_grad) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = saved.qkv.rows;
  const Tensor grad = context.temporary(rows, saved.qkv.cols);
  Layouts mixed = saved.cast_mixed;
  mixed.plain = saved.mixed;
  out.backward(context, y_grad, mixed, [&](const Tensor& mixed_grad, const Layouts& /*nothing*/) {
    context.run(CausalAttentionBackward{packed(*this, saved, sequences.documents), mixed_grad, queries_of(heads, grad),
                                        keys_of(heads, grad), values_of(heads, grad)});
  });

  if (normalizes_heads(*this)) {
    const auto [queries, keys] = normed_ropes(*this, saved, sequences);
    context.run(NormedRopeBackward{queries, queries_of(heads, grad), query_norm.gain_grad});
    context.run(NormedRopeBackward{keys, keys_of(heads, grad), key_norm.gain_grad});
  }
  const bool still_turned = rotary_table && !normalizes_heads(*this);
  const Layouts qkv_grad = qkv.linear.output_grad(context, rows, still_turned ? Tensor{} : grad);
  if (still_turned) {
    context.produce(RopeBackward{rotation_of(*this, sequences), grad, qkv_grad});
  } else {
    context.produce(Cast{grad, qkv_grad.without_plain()});
  }
  qkv.backward(context, saved.projection, qkv_grad, x_grad);
}

Attention Attention::in_plain(const Context& context) const {
  Attention plain = *this;
  for (Linear* linear : {&plain.qkv.linear, &plain.out}) *linear = linear->in_plain(context);
  return plain;
}

}  // namespace octavo
