#include "nn/linear.h"

namespace octavo {
namespace {

ScaledTensor scaled(const Tensor& fp8, Scale* scale) { return {fp8, Tensor::dense(scale, DType::f32, 1, 1)}; }

ScaledTensor as_is(const Layouts& matrix) {
  return matrix.scale != nullptr ? scaled(matrix.fp8, matrix.scale) : ScaledTensor{matrix.plain};
}

/// Plain matrices have no second layout: the GEMM is told to transpose them.
ScaledTensor transposed(const Layouts& matrix) {
  return matrix.scale != nullptr ? scaled(matrix.fp8_transposed, matrix.scale) : ScaledTensor{matrix.plain};
}

}  // namespace

Layouts Linear::forward_input(const Context& context, int64_t rows, const Tensor& plain) const {
  if (!fp8()) return {.plain = plain};
  return {.plain = plain,
          .fp8 = context.scratch.matrix(input_quantizer.format, rows, inputs),
          .scale = input_quantizer.scale};
}

Layouts Linear::backward_input(const Context& context, int64_t rows, const Tensor& plain) const {
  if (!fp8()) return {.plain = plain};
  return {.plain = plain,
          .fp8_transposed = context.scratch.matrix(input_quantizer.format, inputs, rows),
          .scale = input_quantizer.scale};
}

Layouts Linear::output_grad(const Context& context, int64_t rows, const Tensor& plain) const {
  if (!fp8()) return output_grad({.plain = plain ? plain : context.temporary(rows, outputs)});
  return output_grad({.plain = plain,
                      .fp8 = context.scratch.matrix(grad_quantizer.format, rows, outputs),
                      .fp8_transposed = context.scratch.matrix(grad_quantizer.format, outputs, rows)});
}

Layouts Linear::output_grad(Layouts space) const {
  if (!fp8()) return {.plain = space.plain, .column_sums = bias_grad};
  space.fp8.dtype = space.fp8_transposed.dtype = grad_quantizer.format;
  space.scale = grad_quantizer.scale;
  space.column_sums = bias_grad;
  return space;
}

void Linear::forward(const Context& context, const Layouts& x, const Tensor& y, const Tensor& addend) const {
  context.run(Gemm{.a = as_is(x),
                   .b = as_is(weight),
                   .out = y,
                   .addend = addend,
                   .bias = bias,
                   .fast_accumulation = fast_accumulation});
}

void Linear::input_grad(const Context& context, const Layouts& y_grad, const Tensor& x_grad) const {
  context.run(Gemm{.a = as_is(y_grad), .b = transposed(weight), .b_transposed = !fp8(), .out = x_grad});
}

void Linear::add_weight_grad(const Context& context, const Layouts& y_grad, const Layouts& x) const {
  context.run(Gemm{.a = transposed(y_grad),
                   .b = transposed(x),
                   .a_transposed = !fp8(),
                   .b_transposed = !fp8(),
                   .out = weight_grad,
                   .addend = weight_grad});
}

}  // namespace octavo
