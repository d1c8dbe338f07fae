#pragma once

// The layers of src/nn on a framework's memory. Every matrix and vector has its columns padded as an Arena's are.

#include <array>

#include "nn/context.h"
#include "python/device.h"
#include "quant/quantizer.h"

namespace octavo::python {

enum class LayerKind : uint8_t {
  norm,
  linear,          ///< LayerNormLinear
  mlp,             ///< LayerNormMLP
  attention,       ///< Attention
  core_attention,  ///< the attention op alone, on rows of queries, keys and values
  transformer,     ///< TransformerLayer
  rope,            ///< alone, on rows of `heads.queries` heads
};

enum class Casts : uint8_t { none, tensors, blocks };

/// Absent without `data`.
inline Tensor padded_view(void* data, DType dtype, int64_t rows, int64_t cols) {
  return data != nullptr ? Tensor{data, dtype, rows, cols, padded(cols)} : Tensor{};
}

inline Quantizer quantizer_of(Casts casts, DType format, Scale* scale, Blocks blocks) {
  if (casts == Casts::none) return {};
  return casts == Casts::blocks ? Quantizer{.blocks = blocks} : Quantizer{format, scale};
}

/// A weight in FP8. Each layout has memory of its own, so that the caller can drop one.
struct CastWeight {
  Scale* scale = nullptr;
  void* rowwise = nullptr;
  void* transposed = nullptr;
};

struct WeightCall {
  void* weight = nullptr;
  int64_t outputs = 0;
  int64_t inputs = 0;
  CastWeight out;
  int64_t layout_bytes = 0;  ///< written: enough for either
  int32_t margin = 0;
  DType dtype = DType::bf16;
  Casts casts = Casts::tensors;
  Scaling scaling = Scaling::frozen;
};

/// Where a gain's or a bias's gradient starts among LayerCall::vector_grads; negative for none.
using VectorStart = int64_t;

/// LoRA on some of a frozen layer's outputs. Its matrices and their gradients are dense.
struct AdapterViews {
  int64_t first = 0;
  int64_t outputs = 0;  ///< 0 for no adapter
  void* a = nullptr;    ///< the forward pass keeps what the backward one reads of these two
  void* b = nullptr;
  void* a_grad = nullptr;  ///< optional, and written
  void* b_grad = nullptr;
};

struct LinearViews {
  int64_t inputs = 0;
  int64_t outputs = 0;
  void* weight = nullptr;  ///< under FP8, null unless this pass is to cast it
  CastWeight cast;         ///< only its scale, unless the caller has cast it
  void* bias = nullptr;
  Scale* input_scale = nullptr;
  Scale* grad_scale = nullptr;
  void* weight_grad = nullptr;  ///< in the forward pass, any address if there will be one
  VectorStart bias_grad = -1;
  DType weight_dtype = DType::bf16;
  DType weight_grad_dtype = DType::bf16;
  bool adds_weight_grad = false;
  bool saves_transposed = false;  ///< the forward pass's cast leaves that layout among what is saved
  DType adapter_dtype = DType::f32;
  int64_t adapter_rank = 0;
  float adapter_factor = 1;
  std::array<AdapterViews, 3> adapters;
};

struct NormViews {
  void* gain = nullptr;  ///< null for no norm
  void* bias = nullptr;
  VectorStart gain_grad = -1;
  VectorStart bias_grad = -1;
  float epsilon = 0;
  NormKind kind = NormKind::layer;
  DType dtype = DType::bf16;
};

struct AttentionViews {
  Heads heads;
  Documents documents;
  int64_t window = 0;
  float* rotary_table = nullptr;  ///< dense
  int64_t rotary_positions = 0;
  int32_t* positions = nullptr;
  bool has_head_norms = false;  ///< of the queries and of the keys, before RoPE; they follow the layer's first norm
};

/// The backward pass takes what the forward pass did, and the gradients.
struct LayerCall {
  int64_t rows = 0;
  int64_t x_cols = 0;
  int64_t y_cols = 0;
  void* x = nullptr;
  void* y = nullptr;
  void* y_grad = nullptr;        ///< null in the forward pass
  void* x_grad = nullptr;        ///< optional for a linear layer with no norm
  void* vector_grads = nullptr;  ///< written
  int64_t vector_grads_size = 0;
  void* saved = nullptr;
  int64_t saved_bytes = 0;         ///< written by a dry call
  std::array<NormViews, 4> norms;  ///< in the order in which they run
  std::array<LinearViews, 4> linears;
  AttentionViews attention;
  int32_t margin = 0;
  LayerKind kind = LayerKind::linear;
  DType dtype = DType::bf16;
  ActivationKind activation = ActivationKind::gelu;
  Casts casts = Casts::none;
  Scaling scaling = Scaling::frozen;  ///< of the tensors that this pass casts first
  DType grad_format = DType::e5m2;
  DType vector_grads_dtype = DType::f32;
  bool fast_forward = false;
  bool fast_input_grad = false;
  bool fast_weight_grad = false;
  bool for_backward = false;
  bool adds_x = false;  ///< to y; for an MLP or attention with a norm. A transformer layer always does
  /// The forward pass saves the scales that it casts by. They stand in for any that the backward pass is not given.
  bool saves_scales = false;
};

/// The cross-entropy of each row of dense logits or, with `logits_grad`, its gradient.
struct LossCall {
  int64_t rows = 0;
  int64_t cols = 0;
  void* logits = nullptr;
  int32_t* targets = nullptr;
  float* log_sums = nullptr;  ///< written by the forward pass
  float* losses = nullptr;    ///< likewise; in the backward pass, their gradient
  void* logits_grad = nullptr;
  DType dtype = DType::bf16;
};

extern "C" {
int32_t octavo_cross_entropy(Place* place, LossCall* call);
int32_t octavo_cast_weight(Place* place, WeightCall* call);
int32_t octavo_run_layer(Place* place, LayerCall* call);
/// Runs nothing. Each replay is that call again, at the same addresses and on the stream of its own place.
int32_t octavo_record_layer(Place* place, LayerCall* call, Backend::Work** recording);
int32_t octavo_replay(Place* place, const Backend::Work* recording);
int32_t octavo_free_recording(Backend::Work* recording);
}

}  // namespace octavo::python
