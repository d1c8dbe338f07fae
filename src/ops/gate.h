#pragma once

// Gates on a sublayer's output, before its last linear layer or after it.

#include "ops/activation.h"
#include "ops/norm.h"

namespace octavo {

/// out = x × sigmoid(gate) + addend. With a norm, out = the RMSNorm of each head of x × SiLU(gate).
struct Gate {
  Tensor x;
  /// As wide as x. Without a norm it may be one column, for the whole row. With one it may be absent, and so open.
  Tensor gate;
  NormWeights norm;  ///< optional; its gain is as wide as a head
  Layouts out;       ///< without a norm, `out.plain` may be x
  const int32_t* live_rows = nullptr;
  Tensor addend;  ///< optional without a norm, and may be `out.plain`

  void check() const;
};

/// The gradients are plain, and zero from `*live_rows` on.
struct GateBackward {
  Gate forward;  ///< without an addend. Its `out` is written again, if it asks for anything
  Tensor grad;
  Tensor x_grad;
  Tensor gate_grad;  ///< if there is a gate
  Tensor gain_grad;  ///< optional FP32, added to

  void check() const;
};

OCTAVO_PORTABLE ValueAndSlope gate_factor(bool has_norm, float gate) {
  if (has_norm) return silu(gate);
  const float open = sigmoid(gate);
  return {open, open * (1 - open)};
}

/// Attention's projection where each query head is followed by its gate, and those heads by the keys and values.
struct GatedHeads {
  int64_t head_size = 0;
  Tensor qkv;
  Tensor gates;  ///< as wide as the queries

  struct Place {
    bool is_gate;
    int64_t col;
  };
  /// Of a column of the projection.
  OCTAVO_PORTABLE Place place_of(int64_t col) const {
    if (col >= 2 * gates.cols) return {false, col - gates.cols};
    return {col / head_size % 2 == 1, col / (2 * head_size) * head_size + col % head_size};
  }
};

/// Takes the projection x apart.
struct SplitGates {
  Tensor x;
  GatedHeads parts;

  void check() const;
};

/// Puts it, or its gradient, together.
struct JoinGates {
  GatedHeads parts;
  Layouts out;
  const int32_t* live_rows = nullptr;

  void check() const;
};

}  // namespace octavo
