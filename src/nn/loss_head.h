#pragma once

#include "nn/linear.h"

namespace octavo {

/// Predictions that count towards the loss, each as a [1, count] vector.
struct Predictions {
  Tensor rows;     ///< int32: the row of the hidden states that makes it, or −1 in a spare place
  Tensor targets;  ///< int32
  Tensor weights;  ///< FP32; zero in a spare place

  Predictions slice(int64_t first, int64_t count) const {
    return {rows.slice_cols(first, count), targets.slice_cols(first, count), weights.slice_cols(first, count)};
  }
};

/// The projection to the vocabulary with its cross-entropy. It takes a chunk of predictions at a time, so the logits
/// of a whole micro-batch never exist.
struct LossHead {
  Linear linear;

  /// How many predictions a chunk should hold.
  int64_t chunk_size() const;

  /// Of these rows of `hidden`, in scratch space.
  Tensor logits(const Context& context, const Tensor& hidden, const Tensor& rows) const;

  /// Writes each prediction's cross-entropy.
  void score(const Context& context, const Tensor& hidden, const Predictions& chunk, const Tensor& losses) const;

  /// Adds the weighted losses to `*loss`. With `hidden_grad`, it also adds to that and to the weight's gradient.
  void add_loss(const Context& context, const Tensor& hidden, const Predictions& chunk, float* loss,
                const Tensor& hidden_grad) const;

  /// Another model's view of the same rows. Any ids that it has beyond the student's are left out.
  struct Lesson {
    const Linear* head = nullptr;  ///< null for one that finds all ids equally likely
    Tensor hidden;
    DivergenceSettings settings;
  };

  /// The same with gradients, where the loss is the divergence from a teacher.
  void add_divergence(const Context& context, const Tensor& hidden, const Predictions& chunk, float* loss,
                      const Tensor& hidden_grad, const Lesson& lesson) const;
};

}  // namespace octavo
