#pragma once

#include "nn/linear.h"

namespace octavo {

/// Predictions that count towards the loss, each as a [1, count] vector.
struct Predictions {
  Tensor rows;     ///< int32: the row of the hidden states that makes it, or −1 in a spare place
  Tensor targets;  ///< int32; with a split vocabulary, within this rank's share, and 0 where that lacks it
  Tensor weights;  ///< FP32; zero in a spare place
  Tensor owners;   ///< int32, with a split vocabulary: the rank that has the target

  Predictions slice(int64_t first, int64_t count) const {
    return {rows.slice_cols(first, count), targets.slice_cols(first, count), weights.slice_cols(first, count),
            owners.slice_cols(first, count)};
  }
};

/// The projection to the vocabulary with its cross-entropy. It takes a chunk of predictions at a time, so the logits
/// of a whole micro-batch never exist. Ranks that split the layers each have a share of the vocabulary.
struct LossHead {
  Linear linear;
  float cap = 0;  ///< a soft cap on the logits

  /// How many predictions a chunk should hold, at so many logits for each.
  static int64_t chunk_size(int64_t logits);

  /// Of these rows of `hidden`, in scratch space.
  Tensor logits(const Context& context, const Tensor& hidden, const Tensor& rows) const;

  /// Writes each prediction's cross-entropy.
  void score(const Context& context, const Tensor& hidden, const Predictions& chunk, const Tensor& losses) const;

  /// Adds the weighted losses to `*loss`. With `hidden_grad`, it also adds to that and to the weight's gradient.
  void add_loss(const Context& context, const Tensor& hidden, const Predictions& chunk, float* loss,
                const Tensor& hidden_grad) const;

  /// Another model's view of the same rows. Any ids that it has beyond the student's are left out.
  struct Lesson {
    const LossHead* head = nullptr;  ///< null for one that finds all ids equally likely
    Tensor hidden;
    DivergenceSettings settings;
  };

  /// The same with gradients, where the loss is the divergence from a teacher.
  void add_divergence(const Context& context, const Tensor& hidden, const Predictions& chunk, float* loss,
                      const Tensor& hidden_grad, const Lesson& lesson) const;
};

}  // namespace octavo
