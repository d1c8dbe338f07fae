#pragma once

#include <array>

#include "ops/attention.h"
#include "ops/norm.h"

namespace octavo {

/// Rotary positions. Of the columns of a head that turn, each in the first half pairs with its like in the second, as
/// in transformers' Llama.
struct Rotation {
  Tensor table;          ///< FP32 [positions, the columns that turn]: the cosines, then the sines
  Tensor positions;      ///< int32 [1, rows]
  int64_t heads = 0;     ///< how many of the leading heads turn: the queries and the keys
  int64_t unturned = 0;  ///< the last columns of each head, which pass through

  constexpr int64_t head_size() const { return table.cols + unturned; }
  int64_t cols() const { return heads * head_size(); }
};

/// Turns x in place.
struct Rope {
  Rotation rotation;
  Tensor x;

  void check() const;
};

/// out = `grad` turned back. The columns past the turned heads pass through.
struct RopeBackward {
  Rotation rotation;
  Tensor grad;
  Layouts out;
  const int32_t* live_rows = nullptr;

  void check() const;
};

/// Writes the heads of x that turn to `out`, each RMS-normalized and turned: in that order as Qwen3 has it, or the
/// other as Hunyuan has. The first `query_heads` have one gain, and the rest another.
struct NormedRope {
  Rotation rotation;
  int64_t query_heads = 0;
  NormWeights weights;  ///< of one query head
  Tensor key_gain;
  Tensor x;
  Tensor out;  ///< as wide as x
  bool turns_first = false;

  void check() const;
};

/// out = the gradient of `forward.x`. The columns past the turned heads pass through.
struct NormedRopeBackward {
  NormedRope forward;
  Tensor grad;
  std::array<Tensor, 2> gain_grads;  ///< of the queries and of the keys: optional FP32, added to
  Layouts out;
  const int32_t* live_rows = nullptr;

  void check() const;
};

/// Writes a Rotation with a row for each token, for frequencies that depend on the length of the token's sequence.
struct FillRotation {
  Tensor frequencies;  ///< FP32 [2, pairs]: for sequences up to `original_context`, and for longer ones
  int64_t original_context = 0;
  float growth = 0;  ///< dynamic NTK scaling: θ grows with the length beyond that, by this factor
  float magnitude = 1;
  Tensor positions;   ///< int32 [1, rows]
  Tensor lengths;     ///< int32 [1, rows]
  Tensor table;       ///< written: FP32 [rows, 2 × pairs]
  Tensor table_rows;  ///< written: int32 [1, rows], which counts them

  void check() const;
};

OCTAVO_PORTABLE void fill_angle(const FillRotation& op, int64_t row, int64_t pair) {
  const int64_t pairs = op.frequencies.cols;
  const int64_t beyond = static_cast<const int32_t*>(op.lengths.data)[row] - op.original_context;
  float frequency = static_cast<const float*>(op.frequencies.data)[(beyond > 0 ? op.frequencies.stride : 0) + pair];
  if (beyond > 0 && op.growth > 0 && pair > 0) {
    const float stretch = 1 + op.growth * static_cast<float>(beyond) / static_cast<float>(op.original_context);
    frequency *= powf(stretch, -static_cast<float>(pair) / static_cast<float>(pairs - 1));
  }
  const float angle = static_cast<float>(static_cast<const int32_t*>(op.positions.data)[row]) * frequency;
  float* angles = static_cast<float*>(op.table.data) + row * op.table.stride;
  angles[pair] = op.magnitude * cosf(angle);
  angles[pairs + pair] = op.magnitude * sinf(angle);
  if (pair == 0) static_cast<int32_t*>(op.table_rows.data)[row] = static_cast<int32_t>(row);
}

}  // namespace octavo
