#pragma once

// The gated delta-net, a recurrent mixer. Each value head has a state S of [key size, value size], in FP32. For each
// token, with its query and key scaled to length 1:
//
//   S ← decay × S;   S ← S + strength × k · (v − Sᵀ · k)ᵀ;   out = Sᵀ · q / √(key size)

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/norm.h"

namespace octavo {

constexpr int64_t kLargestDeltaHead = 128;
constexpr int64_t kMostTaps = 4;
/// Added to the squared length of a query or a key.
constexpr float kLengthEpsilon = 1e-6F;

struct DeltaShape {
  int64_t key_heads = 0;  ///< each query and key head serves value_heads / key_heads neighbouring value heads
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;  ///< of the convolution

  OCTAVO_PORTABLE int64_t key_cols() const { return key_heads * key_size; }
  OCTAVO_PORTABLE int64_t value_cols() const { return value_heads * value_size; }
  /// A token's queries, keys and values, side by side.
  OCTAVO_PORTABLE int64_t channels() const { return 2 * key_cols() + value_cols(); }
  OCTAVO_PORTABLE int64_t group() const { return value_heads / key_heads; }
  /// Those that one value head reads: its query, its key and its value.
  OCTAVO_PORTABLE int64_t head_channels() const { return 2 * key_size + value_size; }
  /// Where one of those lies among all the channels.
  OCTAVO_PORTABLE int64_t channel_of(int64_t head, int64_t own) const {
    if (own >= 2 * key_size) return 2 * key_cols() + head * value_size + own - 2 * key_size;
    return own / key_size * key_cols() + head / group() * key_size + own % key_size;
  }

  // A slot holds for each value head its S, and then the latest taps − 1 inputs of its channels, the oldest first.
  // Heads that share a key each have a copy, so that none writes what another reads.
  OCTAVO_PORTABLE int64_t state_stride() const { return (value_size + 3) / 4 * 4; }
  OCTAVO_PORTABLE int64_t history_offset() const { return key_size * state_stride(); }
  OCTAVO_PORTABLE int64_t head_floats() const { return history_offset() + ((taps - 1) * head_channels() + 3) / 4 * 4; }
  OCTAVO_PORTABLE int64_t slot_floats() const { return value_heads * head_floats(); }

  DeltaShape share(int64_t ranks) const { return {key_heads / ranks, value_heads / ranks, key_size, value_size, taps}; }
  bool operator==(const DeltaShape&) const = default;
};

/// Where a run of rows takes its state from, and where it leaves it.
struct StateMove {
  static constexpr int32_t kNone = -1;     ///< from zeros, or to nowhere
  static constexpr int32_t kGoesOn = -2;   ///< from the run before it
  static constexpr int32_t kPadding = -3;  ///< only in a DeltaNetStep: the row gives zeros

  int32_t from = kNone;
  int32_t to = kNone;
};

/// The states that sequences keep between an engine's steps. No sequence writes a slot that another reads or writes.
struct RecurrentCache {
  Tensor slots;                      ///< FP32 [slots, slot_floats]; absent where every document starts from zeros
  const StateMove* moves = nullptr;  ///< on the device

  OCTAVO_PORTABLE StateMove move(int64_t run) const { return moves != nullptr ? moves[run] : StateMove{}; }
  OCTAVO_PORTABLE float* head(const DeltaShape& shape, int32_t slot, int64_t index) const {
    return static_cast<float*>(slots.data) + slot * slots.stride + index * shape.head_floats();
  }
};

/// The convolution's weights, or their gradients. Each is FP32 [1, its channels × taps], and a channel's last tap takes
/// the token itself. They lie apart where ranks split the heads.
struct Filters {
  Tensor q;
  Tensor k;
  Tensor v;

  OCTAVO_PORTABLE float* of(const DeltaShape& shape, int64_t channel) const {
    const int64_t part = channel < 2 * shape.key_cols() ? channel / shape.key_cols() : 2;
    void* data = part == 0 ? q.data : part == 1 ? k.data : v.data;
    return static_cast<float*>(data) + (channel - part * shape.key_cols()) * shape.taps;
  }
};

/// out = SiLU of each channel's convolution over the latest tokens of its document. Rows past the last are zeroed.
struct CausalConvolution {
  DeltaShape shape;
  Documents documents;
  Filters filters;
  Tensor x;  ///< [rows, channels]
  Tensor out;
  RecurrentCache cache;  ///< with a move for each document, of which it carries out the inputs' part

  void check() const;
};

/// Without a cache. Rows of `out` past the last document are zeroed.
struct CausalConvolutionBackward {
  CausalConvolution forward;  ///< whose `out` is not read
  Tensor grad;
  Filters filter_grads;  ///< optional, added to
  Tensor out;            ///< the gradient of x

  void check() const;
};

/// A token's decay is exp(−exp(log_rate) × softplus(a + step_bias)). Each is FP32 [1, value heads].
struct DecayWeights {
  Tensor log_rates;
  Tensor step_biases;
};

/// Its value is the logarithm of the decay, and so also its own slope by `log_rate`. Its slope is by `a`.
OCTAVO_PORTABLE ValueAndSlope log_decay(const DecayWeights& weights, int64_t head, float a) {
  const float rate = expf(static_cast<const float*>(weights.log_rates.data)[head]);
  const float x = a + static_cast<const float*>(weights.step_biases.data)[head];
  return {-rate * (x > 20 ? x : log1pf(expf(x))), -rate * sigmoid(x)};
}

/// The recurrence. A back end may run it in chunks, as matrix products in the type of `qkv`. Rows of `out` past the
/// last document are zeroed.
struct DeltaRule {
  DeltaShape shape;
  Documents documents;
  DecayWeights decay;
  Tensor qkv;            ///< [rows, channels]
  Tensor gates;          ///< [rows, 2 × value heads]: the logits of the strengths, and then each head's `a`
  Tensor out;            ///< [rows, value columns]
  RecurrentCache cache;  ///< with a move for each document, of which it carries out the part of S

  void check() const;
};

/// Without a cache. It finds the states again, in its workspace. Rows past the last document are zeroed.
struct DeltaRuleBackward {
  DeltaRule forward;  ///< whose `out` is not read
  Tensor grad;
  Tensor qkv_grad;
  Tensor gates_grad;
  DecayWeights decay_grads;  ///< optional, added to

  void check() const;
};

/// A CausalConvolution, a DeltaRule and a Gate with a norm, for rows that decode. Each row is a run of its own.
struct DeltaNetStep {
  DeltaShape shape;
  Filters filters;
  DecayWeights decay;
  NormWeights norm;
  Tensor x;  ///< [rows, channels + value columns]: the convolution's input, and then the output's gate
  Tensor gates;
  Tensor out;
  RecurrentCache cache;  ///< with a move for each row

  void check() const;
};

}  // namespace octavo
