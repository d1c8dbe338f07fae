#pragma once

#include <vector>

#include "nn/context.h"

namespace octavo {

/// LoRA: adds factor × x · aᵀ · bᵀ to a linear layer's output, in the type of the activations. Each adapted part of a
/// fused layer has an `a` and a `b` of its own. The `a`s are stacked, so that x is read once, and the `b`s form one
/// block-diagonal matrix, so that the layer's own GEMM can add the adapter as a low-rank term.
///
/// On a stack of experts there is one part, and its `a` and `b` are stacks too, which grouped GEMMs read as they are.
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
  Tensor joined_b;      ///< [parts × rank, outputs]: each bᵀ in its place, and else zeros
  int64_t experts = 0;  ///< see Linear::experts

  explicit operator bool() const { return !parts.empty(); }

  /// Of x · aᵀ.
  int64_t narrow_cols() const { return experts > 0 ? a.rows / experts : a.rows; }

  /// Whether its sizes let it read x and the gradient of y in FP8, where these have one scale.
  bool suits_fp8() const;

  /// Writes `joined_b`, but for its zeros.
  void join(const Context& context) const;

  /// Writes `narrow`, which is factor × x · aᵀ, and returns what the adapter adds to y. Among experts, the right of the
  /// two is a stack, as it is in the next.
  LowRank output(const Context& context, const ScaledTensor& x, const Tensor& narrow) const;
  /// What it adds to the gradient of x. The left of the two is the gradient of x · aᵀ, in scratch space.
  LowRank input_grad(const Context& context, const ScaledTensor& y_grad) const;
  void add_weight_grads(const Context& context, const ScaledTensor& y_grad, const Tensor& narrow,
                        const Tensor& narrow_grad, const ScaledTensor& x) const;
};

}  // namespace octavo
