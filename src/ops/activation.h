#pragma once

#include <cmath>

#include "ops/layouts.h"

namespace octavo {

enum class ActivationKind : uint8_t {
  swiglu,  ///< silu(gate) × value, where the input's columns are all the gates and then all the values
  gelu,    ///< the tanh form
  geglu,   ///< as SwiGLU, with that GELU on the gate
};

constexpr bool is_gated(ActivationKind kind) { return kind != ActivationKind::gelu; }

/// Input columns for each output column.
constexpr int64_t inputs_of(ActivationKind kind) { return is_gated(kind) ? 2 : 1; }

struct Activation {
  ActivationKind kind = ActivationKind::swiglu;
  Tensor x;
  Layouts out;
  const int32_t* live_rows = nullptr;
  Layouts cast_x;  ///< optional: x itself in FP8, for the backward pass

  void check() const;
};

/// out = the gradient of x
struct ActivationBackward {
  ActivationKind kind = ActivationKind::swiglu;
  Tensor x;
  Tensor grad;  ///< of the activation's output
  Layouts out;
  Layouts forward_out;  ///< the activation's output again, so that nothing has to keep it
  const int32_t* live_rows = nullptr;
  const Scale* x_scale = nullptr;  ///< given if x is the E4M3 of `Activation::cast_x`; gated kinds only

  void check() const;
};

struct ValueAndSlope {
  float value;
  float slope;
};

/// Of x × scale.
OCTAVO_PORTABLE float sigmoid(float x, float scale = 1) {
#ifdef __CUDA_ARCH__
  float value;
  asm("{ .reg .f32 e; ex2.approx.ftz.f32 e, %1; add.f32 e, e, 1.0; rcp.approx.ftz.f32 %0, e; }"
      : "=f"(value)
      : "f"(x * (scale * -1.44269504089F)));
  return value;
#else
  return 1.0F / (1.0F + std::exp(-x * scale));
#endif
}

OCTAVO_PORTABLE ValueAndSlope silu(float x) {
  const float s = sigmoid(x);
  return {x * s, s * (1.0F + x * (1.0F - s))};
}

constexpr float kGeluLinear = 1.5957691216F;  // 2 √(2/π)
constexpr float kGeluCubic = kGeluLinear * 0.044715F;

/// Uses (1 + tanh(u)) / 2 = sigmoid(2u).
OCTAVO_PORTABLE ValueAndSlope gelu(float x) {
  const float s = sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
  return {x * s, s * (1.0F + x * (1.0F - s) * (kGeluLinear + 3.0F * kGeluCubic * x * x))};
}

/// Of the gate, or without one of the whole input.
OCTAVO_PORTABLE ValueAndSlope activate(ActivationKind kind, float x) {
  return kind == ActivationKind::swiglu ? silu(x) : gelu(x);
}

}  // namespace octavo
