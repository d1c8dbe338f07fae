#include "nn/attention.h"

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

CausalAttention packed(const Heads& heads, const Attention::Saved& saved, const Documents& documents) {
  return {
      heads,       documents,     queries_of(heads, saved.qkv), keys_of(heads, saved.qkv), values_of(heads, saved.qkv),
      saved.mixed, saved.log_sums};
}

void attend_with_cache(const Context& context, CausalAttention op, const Tensor& qkv, const KeyValueCache& cache) {
  const int64_t cols = op.heads.key_cols();
  context.produce(Cast{qkv.slice_cols(op.heads.query_cols(), 2 * cols),
                       {.plain = cache.entries.slice_rows(cache.length, qkv.rows)}});
  const Tensor filled = cache.entries.slice_rows(0, cache.length + qkv.rows);
  op.k = filled.slice_cols(0, cols);
  op.v = filled.slice_cols(cols, cols);
  op.log_sums = {};
  context.run(op);
}

}  // namespace

Attention::Saved Attention::plan(const Room& room, const Tensor& x) const {
  const bool keeps_fp8 = out.fp8() && room.for_backward;
  return {qkv.plan(room, x), room.matrix(qkv.linear.outputs), room.matrix(out.inputs),
          keeps_fp8 ? room.arena.matrix(out.input_quantizer.format, out.inputs, room.rows) : Tensor{},
          room.arena.vector(DType::f32, room.rows * heads.queries)};
}

void Attention::forward(const Context& context, const Saved& saved, const Sequences& sequences, const Tensor& y,
                        const Tensor& residual) const {
  qkv.forward(context, saved.projection, saved.qkv);
  if (rotary_table) context.run(Rope{rotation_of(*this, sequences), saved.qkv});
  const CausalAttention attention = packed(heads, saved, sequences.documents);
  if (sequences.cache.entries) {
    attend_with_cache(context, attention, saved.qkv, sequences.cache);
  } else {
    context.run(attention);
  }

  const Arena::Scope scope(context.scratch);
  Layouts mixed = out.forward_input(context, y.rows, saved.mixed);
  mixed.fp8_transposed = saved.mixed_transposed;
  context.produce(Cast{saved.mixed, mixed.without_plain()});
  out.forward(context, mixed, y, residual);
}

void Attention::backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& y_grad,
                         const InputGrad& x_grad) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = saved.qkv.rows;
  const Tensor grad = context.temporary(rows, saved.qkv.cols);
  {
    const Arena::Scope inner(context.scratch);
    const Tensor mixed_grad = context.temporary(rows, out.inputs);
    out.input_grad(context, y_grad, mixed_grad);
    out.add_weight_grad(
        context, y_grad,
        {.plain = saved.mixed, .fp8_transposed = saved.mixed_transposed, .scale = out.input_quantizer.scale});
    context.run(CausalAttentionBackward{packed(heads, saved, sequences.documents), mixed_grad, queries_of(heads, grad),
                                        keys_of(heads, grad), values_of(heads, grad)});
  }

  const Layouts qkv_grad = qkv.linear.output_grad(context, rows, rotary_table ? Tensor{} : grad);
  if (rotary_table) {
    context.produce(RopeBackward{rotation_of(*this, sequences), grad, qkv_grad});
  } else {
    context.produce(Cast{grad, qkv_grad.without_plain()});
  }
  qkv.backward(context, saved.projection, qkv_grad, x_grad);
}

}  // namespace octavo
