#pragma once

#include <span>

#include "data/batches/batch.h"
#include "model/arch/config.h"
#include "model/decoder.h"

namespace octavo {

/// The place on the device where every micro-batch of a run is put, in one copy.
class DeviceBatch {
 public:
  /// `sequence_parallel` share the tables and the rows.
  DeviceBatch(Arena& arena, const BatchShape& shape, const ModelConfig& config, const Ranks& sequence_parallel);

  /// int32 [1, size]: copy what `pack` wrote to this.
  const Tensor& words() const { return words_; }

  /// Writes the batch's device form to `out`, with its weights multiplied by `weight_scale`.
  /// Returns how many predictions count.
  int64_t pack(const Batch& batch, float weight_scale, std::span<int32_t> out, uint32_t dropout_key = 0) const;

  DecoderInput input(float dropout = 0) const;
  /// Those that count come first.
  Predictions predictions() const;
  /// Knows which rows are padding.
  Context narrow(const Context& context) const;

 private:
  /// The last two before the documents' starts exist only under sequence parallelism.
  enum class Section : uint8_t {
    tokens,
    positions,
    lengths,
    by_token,
    by_position,
    rows,
    targets,
    weights,
    learned_positions,
    owners,
    starts,
    state_rows = by_position  ///< of a draft head, which has no learned positions
  };

  bool is_split() const { return sequence_parallel_.size() > 1; }
  int64_t offset_of(Section section) const;
  Tensor view_of(Section section) const { return words_.slice_cols(offset_of(section), shape_.tokens); }
  void check(const Batch& batch) const;
  void make_ids_local(std::span<int32_t> out) const;

  BatchShape shape_;
  Ranks sequence_parallel_;
  int64_t vocabulary_;
  int64_t learned_positions_;  ///< 0 with rotary ones
  bool is_draft_head_;
  Tensor words_;
};

}  // namespace octavo
