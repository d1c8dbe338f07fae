#pragma once

#include "model/model.h"

namespace octavo {

struct MuonSettings {
  double momentum = 0.95;
  double score_limit = 0;  ///< of QK-clip; 0 for none
};

/// Muon's part of an optimizer step: the layers' linear matrices. Each matrix of a fused weight is orthogonalized
/// apart, and by one rank alone.
class Muon {
 public:
  /// Keeps a reference to `model`.
  Muon(const Model& model, const MuonSettings& settings);

  /// Of orthogonalizing all of a model's matrices on a GPU.
  static double flops_for(const ModelConfig& config);

  /// Uses up those matrices' gradients. `momentum` is laid out like the weights.
  void update(const Context& context, const StepControl* control, const Tensor& momentum, double weight_decay) const;
  /// After the update of all the weights.
  void clip_scores(const Context& context, const StepControl* control) const;

 private:
  /// Parameters of one shape, at most as many as the ranks that hold each between them.
  using Round = std::vector<const Parameter*>;

  Tensor linears_of(const Tensor& flat) const;
  Tensor direction_of(const Parameter& whole) const { return model_.grads().of(model_.held_layout().at(whole.name)); }
  void orthogonalize(const Context& context) const;
  /// Each holder collects one of the parameters, orthogonalizes it, and hands the others their pieces.
  void orthogonalize_pieces(const Context& context, const Round& round) const;

  const Model& model_;
  MuonSettings settings_;
  std::vector<Round> own_rounds_;
  std::vector<const Parameter*> of_other_copies_;  ///< which other data-parallel ranks hold too, and work on
};

}  // namespace octavo
