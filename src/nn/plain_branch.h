#pragma once

#include "nn/linear.h"

namespace octavo {

/// The backward pass of a layer without FP8 that reads a kept x beside another layer. It adds to `x_grad`.
inline void add_plain_branch(const Context& context, const Linear& linear, const Tensor& y_grad, const Tensor& x,
                             const Tensor& narrow, const Tensor& x_grad) {
  linear.backward_fused(context, {y_grad}, {x}, narrow, [&](Gemm product, const Layouts& /*nothing*/) {
    product.out = product.addend = x_grad;
    context.run(product);
  });
}

}  // namespace octavo
