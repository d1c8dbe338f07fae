#pragma once

#include "nn/layer_norm_linear.h"

namespace octavo {

/// How a draft head turns hidden states into what it adds to its embeddings.
struct StateReaders {
  std::vector<LayerNormLinear> readers;  ///< for its own last state, and then for each of the model's that it reads

  /// Of some of the readers.
  struct Saved {
    size_t first = 0;
    std::vector<LayerNormLinear::Saved> each;
  };

  Saved plan_own(const Room& room, const Tensor& state) const { return {0, {readers.front().plan(room, state)}}; }
  /// Only the room's rows of each state count.
  Saved plan_model(const Room& room, std::span<const Tensor> states) const {
    Saved saved{1};
    for (const Tensor& state : states)
      saved.each.push_back(readers.at(1 + saved.each.size()).plan(room, state.slice_rows(0, room.rows)));
    return saved;
  }

  /// y is the sum of their projections.
  void forward(const Context& context, const Saved& saved, const Tensor& y) const {
    for (size_t index = 0; index < saved.each.size(); ++index) {
      const Arena::Scope scope(context.scratch);
      const LayerNormLinear& reader = readers[saved.first + index];
      reader.linear.forward(context, reader.normalize(context, saved.each[index]), y, index > 0 ? y : Tensor{});
    }
  }

  /// Adds to the gradients of their parameters. The states themselves count as constants.
  void backward(const Context& context, const Saved& saved, const Tensor& y_grad) const {
    for (size_t index = 0; index < saved.each.size(); ++index) {
      const Arena::Scope scope(context.scratch);
      const LayerNormLinear& reader = readers[saved.first + index];
      const Layouts grad = reader.linear.output_grad(context, y_grad.rows);
      context.produce(Cast{y_grad, grad});
      reader.backward(context, saved.each[index], grad, {{context.temporary(y_grad.rows, y_grad.cols)}});
    }
  }
};

}  // namespace octavo
