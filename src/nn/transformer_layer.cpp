#include "nn/transformer_layer.h"

namespace octavo {
namespace {

/// How a sublayer's output joins the residual stream.
struct Junction {
  const Context& context;
  const LayerNorm& norm;
  LayerNorm::Saved saved;
  Mask dropout;

  /// Whether a GEMM can add its product to the stream as it is.
  bool is_direct() const { return !norm && !dropout && context.tensor_ranks() == nullptr; }

  /// y = `residual` + what `run` writes to the first tensor that it is given, which it adds the second to. Without `y`
  /// it only saves what the backward pass reads.
  template <class Run>
  void add(const Tensor& residual, const Tensor& y, const Run& run) const {
    if (is_direct() || (!y && !norm)) return run(y, residual);
    const Arena::Scope scope(context.scratch);
    const Context own = context.on_own_rows();
    const bool is_whole = norm && context.sequence_parallel == nullptr;
    const Tensor partial = is_whole ? saved.x : context.temporary(context.all_rows(residual.rows), residual.cols);
    run(partial, Tensor{});
    Tensor branch = sum_own_rows(context, partial);
    if (norm) {
      if (!is_whole) context.run(Cast{branch, {saved.x}});
      if (y && !dropout) return own.produce(Norm{norm.weights, saved.x, saved.statistics, {y}, nullptr, residual});
      branch = context.temporary(residual.rows, residual.cols);
      own.produce(Norm{norm.weights, saved.x, saved.statistics, {branch}});
    }
    if (y) own.produce(Dropout{branch, residual, dropout, {y}});
  }

  /// The layouts in which `branch_grad` expects the stream's gradient, within `space`.
  Layouts stream_grad(const Linear& last, const Layouts& space) const {
    return is_direct() ? last.output_grad(space) : Layouts{space.plain};
  }

  /// The gradient of the sublayer's last GEMM. It may take scratch space.
  Layouts branch_grad(const Linear& last, Layouts space) const {
    if (is_direct()) return last.output_grad(space);
    const Context own = context.on_own_rows();
    Tensor stream = space.plain;
    space.plain = last.reads_plain() && context.sequence_parallel == nullptr
                      ? context.temporary(stream.rows, stream.cols)
                      : Tensor{};
    const Layouts grad = context.sequence_parallel == nullptr
                             ? last.output_grad(space)
                             : last.output_grad(context, context.all_rows(stream.rows));
    if (norm && dropout) {
      const Tensor kept = context.temporary(stream.rows, stream.cols);
      own.produce(Dropout{std::exchange(stream, kept), {}, dropout, {kept}});
    }
    const RowGather out(context, grad);
    if (norm) {
      own.produce(
          NormBackward{norm.weights, saved.x, saved.statistics, stream, {}, norm.gain_grad, norm.bias_grad, out.own()});
    } else {
      own.produce(Dropout{stream, {}, dropout, out.own()});
    }
    out.finish();
    return grad;
  }
};

/// After the mixer, which is 0, or the feed-forward.
Junction junction(const Context& context, const TransformerLayer& layer, const TransformerLayer::Saved& saved,
                  const Mask& dropout, uint32_t index) {
  return {context, layer.post_norms.at(index), saved.post_norms.at(index), dropout.at(index)};
}

}  // namespace

TransformerLayer::Saved TransformerLayer::plan(const Room& room, const Tensor& x) const {
  const auto stream = [&] { return room.arena.matrix(room.dtype, x.rows, x.cols); };
  Saved saved{x, mixer.plan(room, x), stream()};
  for (size_t index = 0; index < post_norms.size(); ++index) {
    if (post_norms.at(index)) saved.post_norms.at(index) = LayerNorm::plan(room, stream());
  }
  return saved;
}

void TransformerLayer::run_mixer(const Context& context, const Saved& saved, const Sequences& sequences) const {
  junction(context, *this, saved, sequences.dropout, 0)
      .add(saved.x, saved.middle, [&](const Tensor& out, const Tensor& addend) {
        mixer.forward(context, saved.mixer, sequences, out, addend);
      });
}

void TransformerLayer::forward(const Context& context, const Saved& saved, const Sequences& sequences,
                               const Tensor& y) const {
  run_mixer(context, saved, sequences);
  junction(context, *this, saved, sequences.dropout, 1)
      .add(saved.middle, y, [&](const Tensor& out, const Tensor& addend) {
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
  const LayerNorm::Saved branch = post_norms[0] ? LayerNorm::plan(room, room.matrix(y.cols)) : LayerNorm::Saved{};
  context.produce(Gather{.table = saved.x, .ids = rows, .out = {y}});
  Junction{context, post_norms[0], branch}.add(y, middle, [&](const Tensor& out, const Tensor& addend) {
    mixer.visit(saved.mixer, [&](const auto& kind, const auto& own) { kind.finish(context, own, rows, out, addend); });
  });
  const FeedForward::Saved own = feed_forward.plan(room, middle);
  Junction{context, post_norms[1], branch}.add(
      middle, y, [&](const Tensor& out, const Tensor& addend) { feed_forward.forward(context, own, out, addend); });
}

Layouts TransformerLayer::output_grad(const Context& context, const Layouts& space, const Mask& dropout) const {
  return junction(context, *this, {}, dropout, 1).stream_grad(feed_forward.last_linear(), space);
}

void TransformerLayer::backward(const Context& context, const Saved& saved, const Sequences& sequences,
                                const Layouts& space, const Layouts& x_grad) const {
  const Junction after_mixer = junction(context, *this, saved, sequences.dropout, 0);
  const Junction after_feed_forward = junction(context, *this, saved, sequences.dropout, 1);
  {
    const Arena::Scope scope(context.scratch);
    feed_forward.backward(context, saved.feed_forward,
                          after_feed_forward.branch_grad(feed_forward.last_linear(), space),
                          InputGrad{after_mixer.stream_grad(mixer.last_linear(), space), space.plain});
  }
  const Arena::Scope scope(context.scratch);
  mixer.backward(context, saved.mixer, sequences, after_mixer.branch_grad(mixer.last_linear(), space),
                 InputGrad{x_grad, space.plain});
}

}  // namespace octavo
