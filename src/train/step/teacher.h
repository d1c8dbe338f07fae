#pragma once

#include "model/model.h"

namespace octavo {

struct TeacherOptions {
  ModelConfig config;
  Numerics numerics;  ///< with scales by row or by block, since it keeps none
  DivergenceSettings divergence;
};

/// A frozen model that reads the same micro-batches as one that is trained.
class Teacher {
 public:
  /// A draft head reads the inputs of `kept_layers`.
  Teacher(const TeacherOptions& options, int64_t tokens, int64_t longest, Memory& memory,
          const std::vector<size_t>& kept_layers)
      : model_({options.config, options.numerics, longest}, memory),
        divergence_(options.divergence),
        kept_({memory[Use::activations], options.numerics.activations, tokens}, options.config.hidden_size,
              kept_layers),
        activations_(model_.decoder().plan(memory[Use::activations], options.numerics.activations, tokens,
                                           {Recompute::no_backward}, false, kept_)) {}

  const Model& model() const { return model_; }

  void forward(Backend& backend, const DecoderInput& input) const {
    model_.decoder().forward(model_.context(backend, Scaling::frozen), input, activations_);
  }

  const KeptInputs& kept() const { return kept_; }

  /// After `forward`.
  LossHead::Lesson lesson() const { return {&model_.decoder().head, activations_.hidden, divergence_}; }

 private:
  Model model_;
  DivergenceSettings divergence_;
  KeptInputs kept_;
  Decoder::Activations activations_;
};

}  // namespace octavo
