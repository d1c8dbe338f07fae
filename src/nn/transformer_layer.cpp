#include "nn/transformer_layer.h"

namespace octavo {

void TransformerLayer::forward(const Context& context, const Saved& saved, const Sequences& sequences,
                               const Tensor& y) const {
  if (!sequences.dropout) {
    attention.forward(context, saved.attention, sequences, saved.middle(), saved.x());
    return mlp.forward(context, saved.mlp, y, saved.middle());
  }
  const Arena::Scope scope(context.scratch);
  const Tensor branch = context.temporary(saved.x().rows, saved.x().cols);
  attention.forward(context, saved.attention, sequences, branch, {});
  context.produce(Dropout{branch, saved.x(), sequences.dropout.at(0), {saved.middle()}});
  mlp.forward(context, saved.mlp, y ? branch : Tensor{}, {});
  if (y) context.produce(Dropout{branch, saved.middle(), sequences.dropout.at(1), {y}});
}

void TransformerLayer::backward(const Context& context, const Saved& saved, const Sequences& sequences,
                                const Layouts& space, const Layouts& x_grad) const {
  if (!sequences.dropout) {
    const Layouts middle_grad = attention.out.output_grad(space);
    mlp.backward(context, saved.mlp, mlp.down.output_grad(space), {middle_grad, space.plain});
    return attention.backward(context, saved.attention, sequences, middle_grad, {x_grad, space.plain});
  }
  const Arena::Scope scope(context.scratch);
  Layouts branch = space;
  branch.plain = context.temporary(space.plain.rows, space.plain.cols);
  const auto dropped = [&](const Linear& last, uint32_t part) {
    const Layouts grad = last.output_grad(branch);
    context.produce(Dropout{space.plain, {}, sequences.dropout.at(part), grad});
    return grad;
  };
  mlp.backward(context, saved.mlp, dropped(mlp.down, 1), {{space.plain}, space.plain});
  attention.backward(context, saved.attention, sequences, dropped(attention.out, 0), {x_grad, space.plain});
}

}  // namespace octavo
