#pragma once

// The ops of a mixture of experts on a framework's memory.

#include "python/layers.h"

namespace octavo::python {

/// A linear layer for each expert. Its matrices have padded columns. The backward pass takes what the forward pass did,
/// and the gradients.
struct GroupedCall {
  int64_t rows = 0;
  int64_t experts = 0;
  int64_t inputs = 0;
  int64_t outputs = 0;
  int32_t* row_experts = nullptr;
  void* x = nullptr;  ///< null in the backward pass
  void* y = nullptr;
  void* y_grad = nullptr;
  void* x_grad = nullptr;       ///< optional
  void* weight = nullptr;       ///< the stack; under FP8, null unless this pass is to cast it
  void* weight_grad = nullptr;  ///< optional, and written; in the forward pass, any address if there will be one
  void* cast_weight = nullptr;
  int64_t cast_bytes = 0;  ///< written by a dry call
  void* saved = nullptr;
  int64_t saved_bytes = 0;  ///< likewise
  Scale* input_scale = nullptr;
  Scale* grad_scale = nullptr;
  int32_t margin = 0;
  DType dtype = DType::bf16;
  DType weight_dtype = DType::bf16;
  DType weight_grad_dtype = DType::bf16;
  Casts casts = Casts::none;
  Scaling scaling = Scaling::frozen;
  DType grad_format = DType::e5m2;
  bool fast_forward = false;
  bool fast_input_grad = false;
  bool fast_weight_grad = false;
};

/// A Dispatch, or a Combine, of dense matrices. The names are those of a Routing.
struct PermuteCall {
  int64_t tokens = 0;
  int64_t top_k = 0;
  int64_t rows = 0;  ///< of the slots
  int64_t cols = 0;
  int32_t* slots = nullptr;
  int32_t* choices = nullptr;
  float* weights = nullptr;  ///< optional
  void* x = nullptr;
  void* out = nullptr;
  DType dtype = DType::bf16;
  bool combines = false;
};

extern "C" {
int32_t octavo_grouped_linear(Place* place, GroupedCall* call);
int32_t octavo_permute(Place* place, PermuteCall* call);
}

}  // namespace octavo::python
