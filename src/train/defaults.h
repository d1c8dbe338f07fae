#pragma once

// What a run takes where the user says nothing. docs/defaults.md explains each rule.

#include <string>

#include "data/amount.h"
#include "model/arch/presets.h"
#include "model/numerics.h"
#include "train/schedule.h"

namespace octavo {

enum class Start : uint8_t { random_weights, more_text, fine_tuning, lora, preferences, rewards };

struct Defaults {
  std::string_view name;
  double rate;                 ///< of AdamW, up to `largest_hidden_size`
  double largest_hidden_size;  ///< a wider model's rate falls
  double falloff;              ///< with this power of its hidden size
  int64_t warmup_parts;        ///< the warm-up is one in so many of the steps
  double epochs;               ///< at most
  double weight_decay;
  ScheduleKind schedule;

  double rate_for(int64_t hidden_size, bool under_muon) const;
  int64_t warmup_for(int64_t steps) const;
};

Defaults defaults_for(Start start);

/// Validations without a new best, after which a run of Octavo's own length begins its fall.
constexpr int64_t kPatience = 4;
constexpr double kScoreLimit = 100;

/// Too little to spare a validation set, or for any setting to help a model generalize.
bool is_tiny(const DataAmount& data);
/// Examples or, of plain text, tokens.
int64_t held_out_for(const DataAmount& data, int64_t distinct_examples);
/// Above which `held_out_for` no longer grows.
constexpr int64_t kManyExamples = 50'000;

const Preset& preset_for(const DataAmount& data, bool on_gpu);
int64_t vocabulary_for(const DataAmount& data);
bool ties_embeddings(const DataAmount& data, const ModelConfig& config);

double epochs_for(Start start, const DataAmount& data, double flops_of_a_token, bool on_gpu);
/// Whether so many epochs leave time that more data would use better.
bool repeats_much(const DataAmount& data, double epochs);
/// Of a micro-batch on each of so many ranks.
int64_t rows_for(Start start, int64_t all_rows, int64_t row_length, int64_t readers, int64_t usual_rows);

struct Regularization {
  double dropout = 0;
  double label_smoothing = 0;
  double weight_decay = 0;
};

/// From random weights.
Regularization regularization_for(const DataAmount& data, const ModelConfig& config, double epochs,
                                  const RateSchedule& rates);

/// Keeps out of FP8 what would cost more loss there than it saves time, unless the user chose its precision.
void spare_from_fp8(PrecisionSettings& precision, const ModelConfig& config, bool has_weights);

struct OptimizerChoice {
  bool is_muon = false;
  std::string reason;
};

/// From random weights. It does not depend on the device or the precision, so that their runs compare.
OptimizerChoice optimizer_for(const ModelConfig& config, int64_t row_length, int64_t rows_per_step);

}  // namespace octavo
