#pragma once

#include "ops/backend.h"
#include "quant/recipe.h"

namespace octavo {

/// The linear layers of the blocks that stay out of FP8.
struct Bf16Layers {
  int64_t first = 0;  ///< so many blocks
  int64_t last = 0;
  std::vector<std::string> names;  ///< patterns for `is_picked`
  bool cache = false;              ///< and so does the KV cache, unless it is asked for in FP8
};

/// The number formats that a model runs in.
struct Numerics {
  DType activations = DType::bf16;
  DType weights = DType::bf16;  ///< of the matrices that are trained, as they are stored and updated
  bool fp8_blocks = false;
  bool fp8_head = false;
  bool fp8_attention = false;  ///< in training, beside a projection to queries, keys and values in FP8
  Recipe recipe;
  Bf16Layers in_bf16;
  bool fp8_swiglu_inputs = false;  ///< as the backward pass finds them
  bool fp8_moments = false;        ///< of the matrices
  bool by_rows = false;    ///< in place of the recipe: a scale for each token, and for each output of a frozen weight
  bool as_stored = false;  ///< inference on the CPU: FP32 GEMMs read the matrices in the type of `weights`
};

enum class Precision : uint8_t { automatic, fp8, bf16, fp32 };

/// The same as a user asks for them.
struct PrecisionSettings {
  Precision compute = Precision::automatic;
  Precision head = Precision::automatic;       ///< FP8 or BF16; counts only where `compute` is FP8
  Precision attention = Precision::automatic;  ///< likewise; training only
  bool all_fp8 = false;                        ///< no layer is kept in BF16 for what it measures
  Precision optimizer = Precision::automatic;  ///< FP32 or BF16; training only
  Precision saved = Precision::automatic;      ///< FP8 or BF16: SwiGLU's inputs, where `compute` is FP8; training only
  Precision moments = Precision::automatic;    ///< FP8, or else as `optimizer`
  Recipe recipe;
  Bf16Layers in_bf16;
  bool as_stored = false;  ///< see Numerics; counts only where `compute` is FP32

  /// Replaces each `automatic` but that of `moments`, falls back from what the device lacks, and prints the choice with
  /// its reason.
  void resolve(const DeviceInfo& device, bool training);

  /// After `resolve`.
  Numerics numerics() const;
};

std::string_view name_of(Precision precision);

}  // namespace octavo
