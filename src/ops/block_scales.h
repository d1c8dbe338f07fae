#pragma once

#include "core/arena.h"

namespace octavo {

/// Where the scales of a [rows, cols] FP8 matrix lie: a view of `data`, in the layout that cuBLASLt reads.
inline Tensor block_scales_at(void* data, Blocks blocks, int64_t rows, int64_t cols) {
  const int64_t across = blocks == Blocks::rows ? 1 : ceil_div(cols, kBlockSize);
  if (blocks != Blocks::squares) return Tensor::dense(data, DType::f32, across, padded(rows));
  return {data, DType::f32, ceil_div(rows, kBlockSize), across, round_up(across, 4)};
}

inline Tensor place_block_scales(Arena& arena, Blocks blocks, int64_t rows, int64_t cols) {
  Tensor scales = block_scales_at(nullptr, blocks, rows, cols);
  scales.data = arena.bytes(scales.rows * scales.stride_bytes());
  return scales;
}

/// What the FP8 value at this place is multiplied by. `expert` counts only under Blocks::experts.
OCTAVO_PORTABLE float scale_of_value(const ScaledTensor& matrix, int64_t row, int64_t col, int64_t expert = 0) {
  const auto* scales = static_cast<const float*>(matrix.scales.data);
  if (matrix.blocks == Blocks::none) return scales[0];
  if (matrix.blocks == Blocks::experts) return scales[expert];
  if (matrix.blocks == Blocks::squares) return scales[row / kBlockSize * matrix.scales.stride + col / kBlockSize];
  return scales[(matrix.blocks == Blocks::rows ? 0 : col / kBlockSize) * matrix.scales.stride + row];
}

struct BlockScale {
  float multiplier;
  float inverse;
};

/// The largest power of two that keeps `amax` within E4M3, or 1 for a block of zeros. If the amax is not finite the
/// inverse is NaN, which reaches the loss or a gradient and so skips the step.
OCTAVO_PORTABLE BlockScale block_scale(float amax) {
  constexpr uint32_t kOne = 127U << 23;
  const uint32_t bits = bits_of(amax);
  if (bits == 0) return {1, 1};
  if (!is_finite(amax)) return {1, float_from_bits(0x7fc00000U)};
  // 448 is 1.75 × 2⁸. The addition carries into the exponent where the mantissa is above 1.75.
  const uint32_t exponent = (bits + 0x1fffffU) >> 23;
  const uint32_t inverse = (exponent > 9 ? exponent - 8 : 1) << 23;
  return {float_from_bits(2 * kOne - inverse), float_from_bits(inverse)};
}

/// Takes `amax` to the largest value of E4M3.
OCTAVO_PORTABLE BlockScale row_scale(float amax) {
  if (amax < 1e-30F || !is_finite(amax)) return block_scale(amax);
  return {448.0F / amax, amax / 448.0F};
}

}  // namespace octavo
