#pragma once

#include "core/tensor.h"

namespace octavo {

/// The scaling state of one FP8 tensor. It lives on the device.
struct alignas(16) Scale {
  float inverse = 1;     ///< first, because cuBLASLt wants it aligned
  float multiplier = 1;  ///< applied before the cast
  float amax = 0;        ///< the largest magnitude recorded since the last update; NaN and infinity stick
  float largest = 0;     ///< of the tensor's format
};

constexpr int32_t kNoLabel = -1;

/// The forms in which one [rows, cols] matrix is wanted or held. Any of them may be absent.
///
/// An op that takes Layouts as its output is a producer. It makes every form from the same unrounded FP32 values.
/// Rows from `*live_rows` on count as zero. It also zeroes the padding of the FP8 forms, which GEMMs read.
struct Layouts {
  Tensor plain;           ///< BF16 or FP32
  Tensor fp8;             ///< [rows, cols], from Arena::matrix
  Tensor fp8_transposed;  ///< [cols, rows], from Arena::matrix
  Scale* scale = nullptr;
  bool record_amax = false;
  Tensor column_sums;  ///< FP32 [1, cols], added to: the gradient of a bias

  /// In place of `scale`. The producer writes these, and each layout has blocks along its own rows.
  Blocks blocks = Blocks::none;
  int32_t label = kNoLabel;  ///< which of a model's tensors this is, for its health figures
  Tensor block_scales;
  Tensor transposed_block_scales;

  bool wanted() const { return plain || fp8 || fp8_transposed || record_amax || column_sums; }

  /// What remains to be written where `plain` already holds the values.
  Layouts without_plain() const {
    Layouts rest = *this;
    rest.plain = {};
    return rest;
  }

  /// These, with the transposed layout of `other`.
  Layouts with_transposed(const Layouts& other) const {
    Layouts all = *this;
    all.fp8_transposed = other.fp8_transposed;
    all.transposed_block_scales = other.transposed_block_scales;
    return all;
  }

  ScaledTensor scaled() const { return {fp8, scales_or(block_scales), blocks}; }
  ScaledTensor scaled_transposed() const { return {fp8_transposed, scales_or(transposed_block_scales), blocks}; }
  Tensor scales_or(const Tensor& of_blocks) const {
    return blocks == Blocks::none ? Tensor::dense(scale, DType::f32, 1, 1) : of_blocks;
  }
};

}  // namespace octavo
