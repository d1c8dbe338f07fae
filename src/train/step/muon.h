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
  using Round = std::vector<Parameter>;

  /// Matrices that the same ranks hold. To those that have the same experts, their share is a whole parameter.
  struct Team {
    Mesh mesh;
    Group holders;  ///< that hold each of them once
    bool has_split_experts = false;
    std::vector<Round> own_rounds;
    Round of_other_copies;  ///< which other data-parallel ranks hold too, and work on
  };

  void add_team(const Mesh& mesh, const Group& holders, bool has_split_experts);
  Tensor linears_of(const Tensor& flat) const;
  Tensor direction_of(const Parameter& whole) const { return model_.grads().of(model_.held_layout().at(whole.name)); }
  void orthogonalize(const Context& context, const Team& team) const;
  /// Each holder collects one of the parameters, orthogonalizes it, and hands the others their pieces.
  void orthogonalize_pieces(const Context& context, const Team& team, const Round& round) const;
  /// Gives every copy the directions that the others have worked out.
  void share_directions(const Context& context, const Team& team) const;

  const Model& model_;
  MuonSettings settings_;
  std::vector<Team> teams_;
};

}  // namespace octavo
