#include "nn/lora.h"

namespace octavo {
namespace {

Tensor narrowed(const Context& context, const Lora& lora, const Tensor& x) {
  const Tensor narrow = context.temporary(x.rows, lora.a.rows);
  context.run(Gemm{.a = {x}, .b = {lora.a}, .out = narrow, .factor = lora.factor});
  return narrow;
}

/// Calls `visit` with each part, and its columns of `narrow` and of `wide`.
template <class Visit>
void for_each_part(const Lora& lora, const Tensor& narrow, const Tensor& wide, Visit visit) {
  int64_t end = 0;
  for (const Lora::Part& part : lora.parts) {
    if (!part.shares_a) end += part.b.cols;
    visit(part, narrow.slice_cols(end - part.b.cols, part.b.cols), wide.slice_cols(part.first, part.b.rows));
  }
}

Gemm add_outer_product(const Tensor& left, const Tensor& right, const Tensor& sum) {
  return {.a = {left}, .b = {right}, .a_transposed = true, .b_transposed = true, .out = sum, .addend = sum};
}

}  // namespace

void Lora::add_output(const Context& context, const Tensor& x, const Tensor& y) const {
  const Arena::Scope scope(context.scratch);
  for_each_part(*this, narrowed(context, *this, x), y, [&](const Part& part, const Tensor& narrow, const Tensor& out) {
    context.run(Gemm{.a = {narrow}, .b = {part.b}, .out = out, .addend = out});
  });
}

Tensor Lora::add_input_grad(const Context& context, const Tensor& y_grad, const Tensor& x_grad) const {
  const Tensor narrow_grad = context.temporary(y_grad.rows, a.rows);
  for_each_part(*this, narrow_grad, y_grad, [&](const Part& part, const Tensor& out, const Tensor& grad) {
    context.run(Gemm{.a = {grad},
                     .b = {part.b},
                     .b_transposed = true,
                     .out = out,
                     .addend = part.shares_a ? out : Tensor{},
                     .factor = factor});
  });
  context.run(Gemm{.a = {narrow_grad}, .b = {a}, .b_transposed = true, .out = x_grad, .addend = x_grad});
  return narrow_grad;
}

void Lora::add_weight_grads(const Context& context, const Tensor& y_grad, const Tensor& narrow_grad,
                            const Tensor& x) const {
  const Arena::Scope scope(context.scratch);
  context.run(add_outer_product(narrow_grad, x, a_grad));
  for_each_part(*this, narrowed(context, *this, x), y_grad,
                [&](const Part& part, const Tensor& narrow, const Tensor& grad) {
                  context.run(add_outer_product(grad, narrow, part.b_grad));
                });
}

}  // namespace octavo
