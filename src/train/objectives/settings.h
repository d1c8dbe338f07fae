#pragma once

#include "train/objectives/reward.h"

namespace octavo {

enum class ObjectiveKind : uint8_t { language_model, distill, dpo, cpo, grpo };

/// How a model answers prompts, and how its answers are judged.
struct RolloutSettings {
  RewardSettings reward;
  int64_t samples = 8;  ///< for each prompt
  int64_t max_tokens = 256;
};

struct ObjectiveSettings {
  ObjectiveKind kind = ObjectiveKind::language_model;
  double temperature = 1;  ///< of distillation or of rollouts

  double dropout = 0;
  double label_smoothing = 0;

  std::string teacher;
  double kl_mix = 0;  ///< see DivergenceSettings
  double entropy_share = 0;
  std::optional<int64_t> teacher_beams;  ///< with which it translates the sources

  double beta = 0.1;  ///< of preferences

  RolloutSettings rollouts;
  int64_t reuse = 1;  ///< steps on each rollout
  double clip_ratio = 0.2;
  double importance_cap = 2;

  RowUse rows() const {
    if (kind == ObjectiveKind::grpo) return RowUse::prompts;
    return kind == ObjectiveKind::dpo || kind == ObjectiveKind::cpo ? RowUse::preferences : RowUse::examples;
  }

  /// Whether the teacher's logits count.
  bool has_soft_targets() const { return kind == ObjectiveKind::distill && entropy_share < 1; }
};

constexpr std::string_view name_of(ObjectiveKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"lm", "distill", "dpo", "cpo", "grpo"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace octavo
