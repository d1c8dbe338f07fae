#include "nn/lora.h"

#include <algorithm>

namespace octavo {
namespace {

ScaledTensor columns_of(ScaledTensor wide, int64_t first, int64_t count) {
  wide.values = wide.values.slice_cols(first, count);
  return wide;
}

/// Calls `visit` with each part, and the first of its rows of `a`.
template <class Visit>
void for_each_part(const Lora& lora, Visit visit) {
  int64_t end = 0;
  for (const Lora::Part& part : lora.parts) {
    if (!part.shares_a) end += part.b.cols;
    visit(part, end - part.b.cols);
  }
}

/// Of the slots' rows with their experts' matrices.
void project_slots(const Context& context, GroupedPass pass, const Gemm& op) {
  context.run(GroupedGemm{op, pass, *context.routing});
}

/// Each expert's sum += leftᵀ · right, over its own slots.
void add_slot_products(const Context& context, const ScaledTensor& left, const ScaledTensor& right, const Tensor& sum) {
  project_slots(context, GroupedPass::weight_grad,
                {.a = left, .b = right, .a_transposed = true, .b_transposed = true, .out = sum, .addend = sum});
}

}  // namespace

bool Lora::suits_fp8() const {
  const auto suits = [](const Part& part) { return suits_fp8_products(part.first, part.b.rows, part.b.cols); };
  return experts == 0 && a.dtype == DType::bf16 && suits_fp8_products(0, a.cols, a.rows) &&
         std::ranges::all_of(parts, suits);
}

void Lora::join(const Context& context) const {
  for_each_part(*this, [&](const Part& part, int64_t top) {
    context.run(Transpose{part.b, joined_b.slice_rows(top, part.b.cols).slice_cols(part.first, part.b.rows)});
  });
}

LowRank Lora::output(const Context& context, const ScaledTensor& x, const Tensor& narrow) const {
  if (experts > 0) {
    project_slots(context, GroupedPass::forward, {.a = x, .b = {a}, .out = narrow, .factor = factor});
    return {narrow, parts.front().b};
  }
  context.run(DownProjections{{{x, a, narrow}}, factor});
  return {narrow, joined_b};
}

LowRank Lora::input_grad(const Context& context, const ScaledTensor& y_grad) const {
  const Tensor narrow_grad = context.temporary(y_grad.values.rows, narrow_cols());
  if (experts > 0) {
    project_slots(context, GroupedPass::input_grad,
                  {.a = y_grad, .b = {parts.front().b}, .b_transposed = true, .out = narrow_grad, .factor = factor});
    return {narrow_grad, a};
  }
  DownProjections op{.factor = factor};
  int64_t first = 0;
  for_each_part(*this, [&](const Part& part, int64_t top) {
    if (part.shares_a) op.products.pop_back();  // one product spans all the pieces
    if (!part.shares_a) first = part.first;
    const int64_t count = part.first + part.b.rows - first;
    op.products.push_back({columns_of(y_grad, first, count),
                           joined_b.slice_rows(top, part.b.cols).slice_cols(first, count),
                           narrow_grad.slice_cols(top, part.b.cols)});
  });
  context.run(op);
  return {narrow_grad, a};
}

void Lora::add_weight_grads(const Context& context, const ScaledTensor& y_grad, const Tensor& narrow,
                            const Tensor& narrow_grad, const ScaledTensor& x) const {
  if (experts > 0) {
    add_slot_products(context, {narrow_grad}, x, a_grad);
    return add_slot_products(context, y_grad, {narrow}, parts.front().b_grad);
  }
  OuterProducts op{{{x, narrow_grad, a_grad}}};
  for_each_part(*this, [&](const Part& part, int64_t top) {
    op.products.push_back(
        {columns_of(y_grad, part.first, part.b.rows), narrow.slice_cols(top, part.b.cols), part.b_grad, true});
  });
  context.run(op);
}

}  // namespace octavo
