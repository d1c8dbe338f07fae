#pragma once

// The loss of distillation, between a student's distribution S and a teacher's T.

#include <cmath>

#include "ops/layouts.h"
#include "ops/soft_cap.h"

namespace octavo {

struct DivergenceSettings {
  /// With M = βT + (1 − β)S, the loss is β·KL(T‖M) + (1 − β)·KL(S‖M). But 0 is KL(T‖S), and 1 is KL(S‖T).
  float beta = 0;
  float temperature = 1;    ///< of both
  float entropy_share = 0;  ///< of the loss is the cross-entropy of the target instead, at no temperature

  /// Of one token, from its two log-probabilities.
  struct Terms {
    float loss;
    float slope;  ///< of the whole loss in the student's probability, up to a constant; not used where β is 0
  };

  OCTAVO_PORTABLE Terms terms(float student, float teacher) const {
    if (beta == 0) return {expf(teacher) * (teacher - student), 0};
    if (beta == 1) return {expf(student) * (student - teacher), student - teacher};
    const float higher = fmaxf(student, teacher);
    const float mixed = higher + logf(beta * expf(teacher - higher) + (1 - beta) * expf(student - higher));
    const float slope = (1 - beta) * (student - mixed);
    return {beta * expf(teacher) * (teacher - mixed) + expf(student) * slope, slope};
  }
};

/// What the backward pass needs of one row.
struct alignas(16) DivergenceRow {
  float student_log_sum;
  float teacher_log_sum;
  float plain_log_sum;  ///< the student's, at no temperature
  float mean_slope;     ///< under S

  OCTAVO_PORTABLE DivergenceSettings::Terms terms(const DivergenceSettings& settings, float student,
                                                  float teacher) const {
    const float factor = 1 / settings.temperature;
    return settings.terms(student * factor - student_log_sum, teacher * factor - teacher_log_sum);
  }

  /// In one of the student's logits.
  OCTAVO_PORTABLE float gradient(const DivergenceSettings& settings, float student, float teacher,
                                 bool is_target) const {
    const float factor = 1 / settings.temperature;
    const float own = expf(student * factor - student_log_sum);
    const float divergence = settings.beta == 0 ? own - expf(teacher * factor - teacher_log_sum)
                                                : own * (terms(settings, student, teacher).slope - mean_slope);
    if (settings.entropy_share == 0) return factor * divergence;
    const float entropy = expf(student - plain_log_sum) - (is_target ? 1.0F : 0.0F);
    return (1 - settings.entropy_share) * factor * divergence + settings.entropy_share * entropy;
  }
};

/// losses[i] = that of row i of the two matrices of logits.
struct Divergence {
  DivergenceSettings settings;
  Tensor student;
  Tensor teacher;
  Tensor targets;                 ///< int32 [1, rows]
  Tensor losses;                  ///< written: FP32 [1, rows]
  DivergenceRow* rows = nullptr;  ///< written

  void check() const;
};

/// out = the gradient of Σ coefficients[i] × losses[i] in the student's logits, which it may overwrite.
struct DivergenceBackward {
  Divergence forward;
  Tensor coefficients;  ///< FP32 [1, rows]
  Layouts out;
  const int32_t* live_rows = nullptr;
  float cap = 0;  ///< as in CrossEntropyBackward

  void check() const;
};

}  // namespace octavo
