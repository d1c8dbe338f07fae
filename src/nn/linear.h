#pragma once

#include <functional>

#include "nn/lora.h"
#include "quant/quantizer.h"

namespace octavo {

/// y = x · weightᵀ + bias. It casts nothing itself: it tells the producers of its operands which layouts to write.
struct Linear {
  int64_t inputs = 0;
  int64_t outputs = 0;
  /// [outputs, inputs]: plain or FP8. Where the transposed FP8 layout is absent, `backward` makes it in scratch space.
  Layouts weight;
  Tensor stored_weight;  ///< that `weight` is cast from; absent if it is frozen or sharded
  Tensor bias;
  Tensor weight_grad;  ///< absent if the weight is frozen
  Tensor bias_grad;
  Quantizer input_quantizer;
  Quantizer grad_quantizer;
  bool fast_forward = false;  ///< see Gemm::fast_accumulation
  bool fast_input_grad = false;
  bool fast_weight_grad = false;
  bool replaces_weight_grad = false;  ///< and does not add to it
  bool settled_weight = false;        ///< see Gemm::settled_b
  float factor = 1;                   ///< on the product
  float grad_factor = 1;              ///< the part of it that `backward` applies; the gradient of y has the rest
  Lora lora;
  AdapterBank adapters;  ///< that rows choose among, where the Context has tiles
  /// If not 0, the weight is a stack of so many matrices, and the Context's routing says which one each row takes. Such
  /// a layer has no bias, and none of its GEMMs can be fused.
  int64_t experts = 0;

  bool fp8() const { return static_cast<bool>(input_quantizer); }
  /// Whether it or its adapter needs x and the gradient of y in the type of the activations.
  bool reads_plain() const { return !fp8() || (lora && !(input_quantizer.blocks == Blocks::none && lora.suits_fp8())); }

  /// Whether some rows add an adapter, which no op that is fused to the GEMM would see.
  bool adapts_rows(const Context& context) const { return adapters && context.adapters; }

  /// The same layer without FP8, for `forward` alone. Its weight may lie in scratch space. Without `stored_weight` it
  /// keeps the rounding of its cast.
  Linear in_plain(const Context& context) const;

  /// Where to keep an input that its producer's backward kernel could write again. Absent wherever it does, which is
  /// in FP8 and under a frozen weight.
  Tensor keep_input(const Room& room) const { return fp8() || !weight_grad ? Tensor{} : room.matrix(inputs); }
  /// Where to keep the FP8 layout that `backward` reads, of an input that nothing writes again.
  Layouts keep_cast_input(Arena& arena, int64_t rows) const;
  /// Where to keep the adapter's view of the input; see Lora::output. A forward pass without it takes scratch space.
  Tensor keep_narrow(const Room& room) const {
    return lora && room.for_backward ? room.matrix(lora.narrow_cols()) : Tensor{};
  }

  /// `plain`, and scratch space for the other layouts that `forward` reads.
  Layouts forward_input(const Context& context, int64_t rows, const Tensor& plain) const;

  /// Scratch space for the gradient of y, in the layouts that `backward` reads. Its producer sums the gradient of the
  /// bias. `plain` is written if given.
  Layouts output_grad(const Context& context, int64_t rows, const Tensor& plain = {}) const;
  /// The same in space that several layers use in turn.
  Layouts output_grad(Layouts space) const;

  void forward(const Context& context, const Layouts& x, const Tensor& y, const Tensor& addend = {},
               const Tensor& narrow = {}) const;

  /// Runs all of `forward` but its last GEMM, and returns that. It may take scratch space. Not with `adapts_rows`.
  Gemm product(const Context& context, const Layouts& x, const Tensor& y, const Tensor& narrow = {}) const;

  /// Takes the gradient of x, in scratch space, and must write the layouts of x that were not kept.
  using Producer = std::function<void(const Tensor& x_grad, const Layouts& x_again)>;

  /// Hands the gradient of x to `producer`, and then adds to the gradients of the weight and the adapter.
  void backward(const Context& context, const Layouts& y_grad, const Layouts& kept_x, const Tensor& narrow,
                const Producer& producer) const;

  /// For a layer without an adapter, where all of x was kept. `x_grad` may be absent.
  void backward_into(const Context& context, const Layouts& y_grad, const Layouts& x, const Tensor& x_grad) const;

  /// Takes the GEMM that gives the gradient of x, and runs it with its own op.
  using FusedProducer = std::function<void(const Gemm& x_grad, const Layouts& x_again)>;

  /// `backward`, where that gradient need never reach memory.
  void backward_fused(const Context& context, const Layouts& y_grad, const Layouts& kept_x, const Tensor& narrow,
                      const FusedProducer& producer) const;
};

}  // namespace octavo
