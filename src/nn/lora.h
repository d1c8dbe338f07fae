#pragma once

#include <vector>

#include "nn/context.h"

namespace octavo {

/// LoRA: adds factor × x · aᵀ · bᵀ to a linear layer's output, in the type of the activations. Each adapted part of a
/// fused layer has an `a` and a `b` of its own, and the `a`s are stacked so that x is read once.
struct Lora {
  struct Part {
    int64_t first = 0;  ///< of the layer's outputs
    Tensor b;           ///< [the part's outputs, rank]
    Tensor b_grad;
    bool shares_a = false;  ///< with the part before it: ranks have cut one part into pieces
  };

  Tensor a;  ///< [parts × rank, inputs]
  Tensor a_grad;
  std::vector<Part> parts;
  float factor = 1;

  explicit operator bool() const { return !parts.empty(); }

  void add_output(const Context& context, const Tensor& x, const Tensor& y) const;
  /// Returns the gradient of x · aᵀ, in scratch space.
  Tensor add_input_grad(const Context& context, const Tensor& y_grad, const Tensor& x_grad) const;
  void add_weight_grads(const Context& context, const Tensor& y_grad, const Tensor& narrow_grad, const Tensor& x) const;
};

}  // namespace octavo
