#pragma once

#include <span>

#include "data/batch.h"
#include "model/config.h"
#include "model/decoder.h"

namespace octavo {

/// The place on the device where every micro-batch of a run is put, in one copy.
class DeviceBatch {
 public:
  DeviceBatch(Arena& arena, const BatchShape& shape, const ModelConfig& config);

  /// int32 [1, size]: copy what `pack` wrote to this.
  const Tensor& words() const { return words_; }

  /// Writes the batch's device form to `out`, with its weights multiplied by `weight_scale`.
  /// Returns how many predictions count.
  int64_t pack(const Batch& batch, float weight_scale, std::span<int32_t> out, uint32_t dropout_key = 0) const;

  DecoderInput input(float dropout = 0) const;
  /// Those that count come first.
  Predictions predictions() const;
  const int32_t* live_rows() const;

 private:
  enum class Section : uint8_t { tokens, positions, by_token, by_position, rows, targets, weights, starts };

  int64_t offset_of(Section section) const { return static_cast<int64_t>(section) * padded(shape_.tokens); }
  Tensor view_of(Section section) const { return words_.slice_cols(offset_of(section), shape_.tokens); }
  void check(const Batch& batch) const;

  BatchShape shape_;
  int64_t vocabulary_;
  bool learned_positions_;
  Tensor words_;
};

}  // namespace octavo
