#include "nn/linear.h"

#include <algorithm>

namespace octavo {
namespace {

ScaledTensor as_is(const Linear& linear, const Layouts& matrix) {
  return linear.fp8() ? matrix.scaled() : ScaledTensor{matrix.plain};
}

/// Plain matrices have no second layout: the GEMM is told to transpose them.
ScaledTensor transposed(const Linear& linear, const Layouts& matrix) {
  return linear.fp8() ? matrix.scaled_transposed() : ScaledTensor{matrix.plain};
}

ScaledTensor for_adapter(const Linear& linear, const Layouts& matrix) {
  return matrix.fp8 && !linear.reads_plain() ? matrix.scaled() : ScaledTensor{matrix.plain};
}

LowRank adapter_input_grad(const Context& context, const Linear& linear, const Layouts& y_grad) {
  return linear.lora ? linear.lora.input_grad(context, for_adapter(linear, y_grad)) : LowRank{};
}

void multiply(const Context& context, const Linear& linear, const Gemm& op, GroupedPass pass) {
  if (linear.experts == 0) return context.run(op);
  if (!op.low_rank) return context.run(GroupedGemm{op, pass, *context.routing});
  std::array<Gemm, 2> both = op.with_low_rank_apart();
  both[1].b_transposed = pass == GroupedPass::input_grad;
  for (const Gemm& one : both) context.run(GroupedGemm{one, pass, *context.routing});
}

void widen(const Context& context, const ScaledTensor& weight, const Tensor& out) {
  if (weight.blocks != Blocks::experts) return context.run(Widen{weight, out});
  const int64_t rows = out.rows / weight.scales.cols;
  for (int64_t expert = 0; expert < weight.scales.cols; ++expert) {
    context.run(Widen{{weight.values.slice_rows(expert * rows, rows), weight.scales.slice_cols(expert, 1)},
                      out.slice_rows(expert * rows, rows)});
  }
}

/// May leave the transposed weight in scratch space.
Gemm input_grad(const Context& context, const Linear& linear, const Layouts& y_grad, const Tensor& x_grad,
                const LowRank& adapter = {}) {
  Layouts weight = linear.weight;
  if (linear.fp8() && !weight.fp8_transposed) {
    weight.fp8_transposed = context.scratch.matrix(weight.fp8.dtype, linear.inputs, weight.fp8.rows);
    context.run(Transpose{weight.fp8, weight.fp8_transposed});
  }
  return {.a = as_is(linear, y_grad),
          .b = transposed(linear, weight),
          .b_transposed = !linear.fp8(),
          .out = x_grad,
          .fast_accumulation = linear.fast_input_grad,
          .factor = linear.grad_factor,
          .low_rank = adapter};
}

void add_weight_grad(const Context& context, const Linear& linear, const Layouts& y_grad, const Layouts& x) {
  if (!linear.weight_grad) return;
  const Gemm op{.a = transposed(linear, y_grad),
                .b = transposed(linear, x),
                .a_transposed = !linear.fp8(),
                .b_transposed = !linear.fp8(),
                .out = linear.weight_grad,
                .addend = linear.replaces_weight_grad ? Tensor{} : linear.weight_grad,
                .fast_accumulation = linear.fast_weight_grad,
                .factor = linear.grad_factor};
  multiply(context, linear, op, GroupedPass::weight_grad);
}

/// Scratch space for the layouts of x that the gradients of the weights need, and that were not kept.
Layouts missing_input(const Context& context, const Linear& linear, int64_t rows, const Layouts& kept) {
  Layouts missing = kept.fp8_transposed ? Layouts{} : linear.keep_cast_input(context.scratch, rows);
  if (kept.plain) return missing;
  if (linear.lora && !linear.reads_plain()) {
    missing = linear.input_quantizer.place(context.scratch, rows, linear.inputs, {.rowwise = true});
  } else if (linear.lora || (linear.weight_grad && !linear.fp8())) {
    missing.plain = context.temporary(rows, linear.inputs);
  }
  return missing;
}

/// Of the weight, or of the adapter beside a frozen one.
void add_grads(const Context& context, const Linear& linear, const Layouts& y_grad, const Layouts& x,
               const Tensor& narrow, const LowRank& adapter) {
  if (!linear.lora) return add_weight_grad(context, linear, y_grad, x);
  linear.lora.add_weight_grads(context, for_adapter(linear, y_grad), narrow, adapter.left, for_adapter(linear, x));
}

}  // namespace

Linear Linear::in_plain(const Context& context) const {
  if (!fp8()) return *this;
  Linear plain{.inputs = inputs,
               .outputs = outputs,
               .weight = {stored_weight},
               .bias = bias,
               .factor = factor,
               .lora = lora,
               .experts = experts};
  if (stored_weight && stored_weight.dtype == context.dtype) return plain;
  plain.weight.plain = context.temporary(outputs * std::max<int64_t>(experts, 1), inputs);
  stored_weight ? context.run(Cast{stored_weight, plain.weight}) : widen(context, weight.scaled(), plain.weight.plain);
  return plain;
}

Layouts Linear::keep_cast_input(Arena& arena, int64_t rows) const {
  return input_quantizer.place(arena, rows, inputs, {.transposed = static_cast<bool>(weight_grad)});
}

Layouts Linear::forward_input(const Context& context, int64_t rows, const Tensor& plain) const {
  Layouts x = input_quantizer.place(context.scratch, rows, inputs, {.rowwise = true});
  x.plain = !plain && (reads_plain() || adapts_rows(context)) ? context.temporary(rows, inputs) : plain;
  return x;
}

Layouts Linear::output_grad(const Context& context, int64_t rows, const Tensor& plain) const {
  Layouts space = grad_quantizer.place(context.scratch, rows, outputs, {true, static_cast<bool>(weight_grad)});
  space.plain = !plain && reads_plain() ? context.temporary(rows, outputs) : plain;
  return output_grad(space);
}

Layouts Linear::output_grad(Layouts space) const {
  if (!fp8()) return {.plain = space.plain, .column_sums = bias_grad};
  if (!weight_grad) space.fp8_transposed = {};
  space.fp8.dtype = space.fp8_transposed.dtype = grad_quantizer.format;
  space.scale = grad_quantizer.scale;
  space.label = grad_quantizer.label;
  space.column_sums = bias_grad;
  return space;
}

Gemm Linear::product(const Context& context, const Layouts& x, const Tensor& y, const Tensor& narrow) const {
  Gemm op{.a = as_is(*this, x),
          .b = as_is(*this, weight),
          .out = y,
          .bias = bias,
          .fast_accumulation = fast_forward,
          .factor = factor,
          .settled_b = settled_weight};
  if (lora) {
    op.low_rank = lora.output(context, for_adapter(*this, x),
                              narrow ? narrow : context.temporary(op.a.values.rows, lora.narrow_cols()));
  }
  return op;
}

void Linear::forward(const Context& context, const Layouts& x, const Tensor& y, const Tensor& addend,
                     const Tensor& narrow) const {
  const Arena::Scope scope(context.scratch);
  Gemm op = product(context, x, y, narrow);
  op.addend = addend;
  multiply(context, *this, op, GroupedPass::forward);
  if (adapts_rows(context)) context.run(AddAdapters{adapters, context.adapters, x.plain, y});
}

void Linear::backward(const Context& context, const Layouts& y_grad, const Layouts& kept_x, const Tensor& narrow,
                      const Producer& producer) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = as_is(*this, y_grad).values.rows;
  const Tensor x_grad = context.temporary(rows, inputs);
  const LowRank adapter = adapter_input_grad(context, *this, y_grad);
  {
    const Arena::Scope transposed_weight(context.scratch);
    multiply(context, *this, input_grad(context, *this, y_grad, x_grad, adapter), GroupedPass::input_grad);
  }
  const Layouts again = missing_input(context, *this, rows, kept_x);
  producer(x_grad, again);
  add_grads(context, *this, y_grad, again.wanted() ? again : kept_x, narrow, adapter);
}

void Linear::backward_into(const Context& context, const Layouts& y_grad, const Layouts& x,
                           const Tensor& x_grad) const {
  const Arena::Scope scope(context.scratch);
  if (x_grad) multiply(context, *this, input_grad(context, *this, y_grad, x_grad), GroupedPass::input_grad);
  add_weight_grad(context, *this, y_grad, x);
}

void Linear::backward_fused(const Context& context, const Layouts& y_grad, const Layouts& kept_x, const Tensor& narrow,
                            const FusedProducer& producer) const {
  const Arena::Scope scope(context.scratch);
  const int64_t rows = as_is(*this, y_grad).values.rows;
  const Layouts again = missing_input(context, *this, rows, kept_x);
  const LowRank adapter = adapter_input_grad(context, *this, y_grad);
  producer(input_grad(context, *this, y_grad, context.passing(rows, inputs), adapter), again);
  add_grads(context, *this, y_grad, again.wanted() ? again : kept_x, narrow, adapter);
}

}  // namespace octavo
