#pragma once

#include "model/decoder.h"

namespace octavo {

/// What a draft head reads in training, besides its tokens.
///
/// When it drafts, a token after the first has the head's own last state in place of the model's. So here short runs of
/// rows have that too, and the head runs once more for each row of the longest run before the pass that counts.
class DraftStates {
 public:
  static constexpr int kLongestRun = 3;

  /// Keeps a reference to `head`. `of_model` are the teacher's kept inputs.
  DraftStates(const Decoder& head, const Room& room, std::span<const Tensor> of_model);

  /// Chooses each row's state, for AddedStates::rows. Rows that predict nothing are a prompt's, and have the model's.
  static void choose_rows(std::span<const int32_t> tokens, std::span<const int32_t> positions,
                          std::span<const float> weights, std::span<int32_t> rows);

  /// After the teacher's pass. `input.states.rows` must be set, here and in `backward`.
  void forward(const Context& context, DecoderInput input, const Decoder::Activations& activations) const;
  void backward(const Context& context, DecoderInput input, const Decoder::Activations& activations) const;

 private:
  Tensor of_model_in(const Tensor& table) const { return table.slice_rows(0, last_states_.rows); }
  Tensor own_in(const Tensor& table) const { return table.slice_rows(table.rows / 2, last_states_.rows); }

  const Decoder& head_;
  Tensor table_;
  Tensor last_states_;
  StateReaders::Saved of_model_;
  StateReaders::Saved own_;
};

}  // namespace octavo
