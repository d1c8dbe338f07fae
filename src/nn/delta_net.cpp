#include "nn/delta_net.h"

#include "nn/plain_branch.h"

namespace octavo {
namespace {

/// The ops between the projections, on all rows or on the last ones.
struct Recurrence {
  CausalConvolution convolution;
  DeltaRule rule;
  Gate gate;

  /// It takes scratch space.
  Recurrence(const Context& context, const DeltaNet& layer, const DeltaNet::Saved& saved, const Documents& documents,
             int64_t first_row = 0, const RecurrentCache& cache = {}) {
    const DeltaShape& shape = layer.shape;
    const auto own = [&](const Tensor& all) { return all.slice_rows(first_row, all.rows - first_row); };
    const Tensor projected = own(saved.projected);
    const Tensor qkv = context.temporary(projected.rows, shape.channels());
    convolution = {shape, documents, layer.filters, projected.slice_cols(0, qkv.cols), qkv, cache};
    rule = {shape, documents, layer.decay, qkv, own(saved.gates), own(saved.mixed), cache};
    gate = {rule.out, projected.slice_cols(qkv.cols, shape.value_cols()), layer.head_norm.weights};
  }

  void run(const Context& context, const Layouts& out) {
    context.run(convolution);
    context.run(rule);
    gate.out = out;
    context.produce(gate);
  }

  /// The gate's output takes the place of the rule's.
  void run_in_place(const Context& context) {
    const Tensor place = std::exchange(rule.out, context.temporary(rule.out.rows, rule.out.cols));
    gate.x = rule.out;
    run(context, {place});
  }
};

void project_inputs(const Context& context, const DeltaNet& layer, const DeltaNet::Saved& saved) {
  const Arena::Scope scope(context.scratch);
  const Layouts normalized = layer.in.forward_input(context, saved.normalized.rows, saved.normalized);
  layer.norm.forward(context, saved.norm, normalized);
  layer.in.forward(context, normalized, saved.projected, {}, saved.narrow[0]);
  layer.gates.forward(context, {saved.normalized}, saved.gates, {}, saved.narrow[1]);
}

/// Writes the gradients of both projections' outputs.
void recur_backward(const Context& context, const DeltaNet& layer, const DeltaNet::Saved& saved,
                    const Documents& documents, const Layouts& y_grad, const Tensor& projected_grad,
                    const Tensor& gates_grad) {
  const Arena::Scope scope(context.scratch);
  Recurrence ops(context, layer, saved, documents);
  const int64_t channels = layer.shape.channels();
  const Tensor mixed_grad = context.temporary(saved.mixed.rows, saved.mixed.cols);
  layer.out.backward(context, y_grad, {}, saved.narrow[2], [&](const Tensor& grad, const Layouts& gated) {
    ops.gate.out = gated;
    ops.gate.live_rows = context.live_rows;
    context.run(GateBackward{ops.gate, grad, mixed_grad, projected_grad.slice_cols(channels, grad.cols),
                             layer.head_norm.gain_grad});
  });
  const Tensor qkv_grad = context.temporary(saved.mixed.rows, channels);
  context.run(ops.convolution);
  context.run(DeltaRuleBackward{ops.rule, mixed_grad, qkv_grad, gates_grad, layer.decay_grads});
  context.run(
      CausalConvolutionBackward{ops.convolution, qkv_grad, layer.filter_grads, projected_grad.slice_cols(0, channels)});
}

}  // namespace

DeltaNet::Saved DeltaNet::plan(const Room& room, const Tensor& x) const {
  return {LayerNorm::plan(room, x), room.matrix(in.inputs),
          room.matrix(in.outputs),  room.matrix(gates.outputs),
          room.matrix(out.inputs),  {in.keep_narrow(room), gates.keep_narrow(room), out.keep_narrow(room)}};
}

void DeltaNet::mix(const Context& context, const Saved& saved, const Sequences& sequences) const {
  project_inputs(context, *this, saved);
  const Arena::Scope scope(context.scratch);
  if (!sequences.state_slots) return Recurrence(context, *this, saved, sequences.documents).run_in_place(context);
  const RecurrentRows& rows = sequences.recurrent;
  if (rows.runs.count > 0)
    Recurrence(context, *this, saved, rows.runs, rows.singles, {sequences.state_slots, rows.run_moves})
        .run_in_place(context);
  if (rows.singles == 0) return;
  const auto singles = [&](const Tensor& all) { return all.slice_rows(0, rows.singles); };
  context.run(DeltaNetStep{shape, filters, decay, head_norm.weights, singles(saved.projected), singles(saved.gates),
                           singles(saved.mixed), RecurrentCache{sequences.state_slots, rows.single_moves}});
}

void DeltaNet::finish(const Context& context, const Saved& saved, const Tensor& rows, const Tensor& y,
                      const Tensor& residual) const {
  const Arena::Scope scope(context.scratch);
  const Layouts gated = out.forward_input(context, rows.cols, {});
  context.produce(Gather{.table = saved.mixed, .ids = rows, .out = gated});
  out.forward(context, gated, y, residual);
}

void DeltaNet::forward(const Context& context, const Saved& saved, const Sequences& sequences, const Tensor& y,
                       const Tensor& residual) const {
  const bool is_cached = static_cast<bool>(sequences.state_slots);
  is_cached ? mix(context, saved, sequences) : project_inputs(context, *this, saved);
  const Arena::Scope scope(context.scratch);
  const Layouts gated = out.forward_input(context, y.rows, is_cached ? saved.mixed : Tensor{});
  if (!is_cached) {
    const Arena::Scope of_recurrence(context.scratch);
    Recurrence(context, *this, saved, sequences.documents).run(context, gated);
  } else if (gated.fp8) {
    context.produce(Cast{saved.mixed, gated.without_plain()});
  }
  out.forward(context, gated, y, residual, saved.narrow[2]);
}

void DeltaNet::backward(const Context& context, const Saved& saved, const Sequences& sequences, const Layouts& y_grad,
                        const InputGrad& x_grad) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = saved.projected.rows;
  const Tensor plain_grad = context.temporary(rows, in.outputs);
  const Tensor gates_grad = context.temporary(rows, gates.outputs);
  recur_backward(context, *this, saved, sequences.documents, y_grad, plain_grad, gates_grad);

  const Layouts projected_grad = in.output_grad(context, rows, plain_grad);
  if (in.fp8()) context.produce(Cast{plain_grad, projected_grad.without_plain()});
  const Layouts normalized{saved.normalized};
  in.backward(context, projected_grad, in.reads_plain() ? normalized : Layouts{}, saved.narrow[0],
              [&](const Tensor& grad, const Layouts& again) {
                add_plain_branch(context, gates, gates_grad, saved.normalized, saved.narrow[1], grad);
                norm.backward(context, saved.norm, grad, x_grad, again);
              });
}

DeltaNet DeltaNet::in_plain(const Context& context) const {
  DeltaNet plain = *this;
  for (Linear* linear : {&plain.in, &plain.out}) *linear = linear->in_plain(context);
  return plain;
}

}  // namespace octavo
