#include "nn/transformer_layer.h"

namespace octavo {
namespace {

/// Whether a GEMM can add its product to the stream as it is.
bool adds_directly(const Context& context, const Mask& dropout) {
  return !dropout && context.tensor_ranks() == nullptr;
}

/// y = `residual` + what `run` writes to the first tensor that it is given, which it adds the second to.
template <class Run>
void add_branch(const Context& context, const Mask& dropout, const Tensor& residual, const Tensor& y, const Run& run) {
  if (adds_directly(context, dropout) || !y) return run(y, residual);
  const Arena::Scope scope(context.scratch);
  const Tensor branch = context.temporary(context.all_rows(y.rows), y.cols);
  run(branch, Tensor{});
  context.on_own_rows().produce(Dropout{sum_own_rows(context, branch), residual, dropout, {y}});
}

/// The gradient of a branch's last GEMM, from that of the stream. It may take scratch space.
Layouts branch_grad(const Context& context, const Mask& dropout, const Linear& last, Layouts space) {
  const Tensor stream = space.plain;
  space.plain = context.sequence_parallel == nullptr ? context.temporary(stream.rows, stream.cols) : Tensor{};
  const Layouts grad = space.plain ? last.output_grad(space) : last.output_grad(context, context.all_rows(stream.rows));
  const RowGather out(context, grad);
  context.on_own_rows().produce(Dropout{stream, {}, dropout, out.own()});
  out.finish();
  return grad;
}

}  // namespace

void TransformerLayer::attend(const Context& context, const Saved& saved, const Sequences& sequences) const {
  add_branch(context, sequences.dropout.at(0), saved.x(), saved.middle(), [&](const Tensor& out, const Tensor& addend) {
    attention.forward(context, saved.attention, sequences, out, addend);
  });
}

void TransformerLayer::forward(const Context& context, const Saved& saved, const Sequences& sequences,
                               const Tensor& y) const {
  attend(context, saved, sequences);
  add_branch(context, sequences.dropout.at(1), saved.middle(), y,
             [&](const Tensor& out, const Tensor& addend) { mlp.forward(context, saved.mlp, out, addend); });
}

void TransformerLayer::finish(const Context& context, const Layouts& mixed, const Tensor& stream) const {
  const Arena::Scope scope(context.scratch);
  const Room room{context.scratch, context.dtype, stream.rows, false};
  const Tensor middle = room.matrix(stream.cols);
  add_branch(context, {}, stream, middle,
             [&](const Tensor& out, const Tensor& addend) { attention.out.forward(context, mixed, out, addend); });
  const LayerNormMLP::Saved saved = mlp.plan(room, middle);
  add_branch(context, {}, middle, stream,
             [&](const Tensor& out, const Tensor& addend) { mlp.forward(context, saved, out, addend); });
}

Layouts TransformerLayer::output_grad(const Context& context, const Layouts& space, const Mask& dropout) const {
  return adds_directly(context, dropout) ? mlp.down.output_grad(space) : Layouts{space.plain};
}

void TransformerLayer::backward(const Context& context, const Saved& saved, const Sequences& sequences,
                                const Layouts& space, const Layouts& x_grad) const {
  const Mask& dropout = sequences.dropout;
  if (adds_directly(context, dropout)) {
    const Layouts middle_grad = attention.out.output_grad(space);
    mlp.backward(context, saved.mlp, mlp.down.output_grad(space), {middle_grad, space.plain});
    return attention.backward(context, saved.attention, sequences, middle_grad, {x_grad, space.plain});
  }
  {
    const Arena::Scope scope(context.scratch);
    mlp.backward(context, saved.mlp, branch_grad(context, dropout.at(1), mlp.down, space),
                 {{space.plain}, space.plain});
  }
  const Arena::Scope scope(context.scratch);
  attention.backward(context, saved.attention, sequences, branch_grad(context, dropout.at(0), attention.out, space),
                     {x_grad, space.plain});
}

}  // namespace octavo
