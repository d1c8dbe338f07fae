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

void TransformerLayer::run_mixer(const Context& context, const Saved& saved, const Sequences& sequences) const {
  add_branch(context, sequences.dropout.at(0), saved.x, saved.middle, [&](const Tensor& out, const Tensor& addend) {
    mixer.forward(context, saved.mixer, sequences, out, addend);
  });
}

void TransformerLayer::forward(const Context& context, const Saved& saved, const Sequences& sequences,
                               const Tensor& y) const {
  run_mixer(context, saved, sequences);
  add_branch(context, sequences.dropout.at(1), saved.middle, y, [&](const Tensor& out, const Tensor& addend) {
    feed_forward.forward(context, saved.feed_forward, out, addend);
  });
}

void TransformerLayer::mix(const Context& context, const Saved& saved, const Sequences& sequences) const {
  mixer.visit(saved.mixer, [&](const auto& kind, const auto& own) { kind.mix(context, own, sequences); });
}

void TransformerLayer::finish(const Context& context, const Saved& saved, const Tensor& rows, const Tensor& y) const {
  const Arena::Scope scope(context.scratch);
  const Room room{context.scratch, context.dtype, y.rows, false};
  const Tensor middle = room.matrix(y.cols);
  context.produce(Gather{.table = saved.x, .ids = rows, .out = {y}});
  add_branch(context, {}, y, middle, [&](const Tensor& out, const Tensor& addend) {
    mixer.visit(saved.mixer, [&](const auto& kind, const auto& own) { kind.finish(context, own, rows, out, addend); });
  });
  const FeedForward::Saved own = feed_forward.plan(room, middle);
  add_branch(context, {}, middle, y,
             [&](const Tensor& out, const Tensor& addend) { feed_forward.forward(context, own, out, addend); });
}

Layouts TransformerLayer::output_grad(const Context& context, const Layouts& space, const Mask& dropout) const {
  return adds_directly(context, dropout) ? feed_forward.last_linear().output_grad(space) : Layouts{space.plain};
}

void TransformerLayer::backward(const Context& context, const Saved& saved, const Sequences& sequences,
                                const Layouts& space, const Layouts& x_grad) const {
  const Mask& dropout = sequences.dropout;
  const InputGrad to_input{x_grad, space.plain};
  if (adds_directly(context, dropout)) {
    const Layouts middle_grad = mixer.last_linear().output_grad(space);
    feed_forward.backward(context, saved.feed_forward, feed_forward.last_linear().output_grad(space),
                          InputGrad{middle_grad, space.plain});
    return mixer.backward(context, saved.mixer, sequences, middle_grad, to_input);
  }
  {
    const Arena::Scope scope(context.scratch);
    feed_forward.backward(context, saved.feed_forward,
                          branch_grad(context, dropout.at(1), feed_forward.last_linear(), space),
                          InputGrad{{space.plain}, space.plain});
  }
  const Arena::Scope scope(context.scratch);
  mixer.backward(context, saved.mixer, sequences, branch_grad(context, dropout.at(0), mixer.last_linear(), space),
                 to_input);
}

}  // namespace octavo
