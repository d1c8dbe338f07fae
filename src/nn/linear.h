#pragma once

#include "nn/context.h"
#include "quant/recipe.h"

namespace octavo {

/// y = x · weightᵀ + bias. It casts nothing itself: it tells the producers of its operands which layouts to write.
struct Linear {
  int64_t inputs = 0;
  int64_t outputs = 0;
  Layouts weight;  ///< [outputs, inputs]: plain, or FP8 with the transpose for training
  Tensor bias;
  Tensor weight_grad;
  Tensor bias_grad;
  Quantizer input_quantizer;
  Quantizer grad_quantizer;
  bool fast_accumulation = false;

  bool fp8() const { return input_quantizer.scale != nullptr; }

  /// Where to keep an input that its producer's backward kernel could write again. Absent in FP8, where it does.
  Tensor keep_input(const Room& room) const { return fp8() ? Tensor{} : room.matrix(inputs); }

  /// `plain`, and in FP8 scratch space for the layout that `forward` reads.
  Layouts forward_input(const Context& context, int64_t rows, const Tensor& plain) const;
  /// `plain`, and in FP8 scratch space for the layout that `add_weight_grad` reads.
  Layouts backward_input(const Context& context, int64_t rows, const Tensor& plain) const;

  /// Scratch space for the gradient of y, in the layouts that both backward GEMMs read. Its producer sums the gradient
  /// of the bias. In FP8, `plain` is written only if given.
  Layouts output_grad(const Context& context, int64_t rows, const Tensor& plain = {}) const;
  /// The same in space that several layers use in turn.
  Layouts output_grad(Layouts space) const;

  void forward(const Context& context, const Layouts& x, const Tensor& y, const Tensor& addend = {}) const;
  void input_grad(const Context& context, const Layouts& y_grad, const Tensor& x_grad) const;
  void add_weight_grad(const Context& context, const Layouts& y_grad, const Layouts& x) const;
};

}  // namespace octavo
