#include "train/defaults.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "train/step/muon.h"

namespace octavo {
namespace {

/// The FLOPs that Octavo spends unasked: minutes on an H100, and on a laptop's CPU.
double budget_on(bool gpu) { return gpu ? 5e16 : 5e13; }

/// Up to here, repeated data is nearly as good as fresh.
constexpr double kHarmlessEpochs = 4;
constexpr double kTokensForAParameter = 20;

double parameters_of(const ModelConfig& config) { return static_cast<double>(ParameterLayout(config).count()); }

double with_two_digits(double value) { return std::stod(fmt::format("{:.2g}", value)); }

}  // namespace

Defaults defaults_for(Start start) {
  using enum ScheduleKind;
  constexpr std::array kTable{
      Defaults{"random weights", 1e-3, 512, 0.5, 8, 100, 0.1, linear},
      Defaults{"a trained model on plain text", 2e-5, 1, 0, 8, 1, 0.1, cosine},
      Defaults{"fine-tuning", 1e-4, 512, 1, 20, 3, 0, cosine},
      Defaults{"LoRA", 2e-4, 1, 0, 20, 3, 0, cosine},
      Defaults{"preferences", 5e-6, 512, 1, 10, 1, 0, cosine},
      Defaults{"rewards", 1e-5, 512, 1, 20, 1, 0, cosine},
  };
  return kTable.at(static_cast<size_t>(start));
}

double Defaults::rate_for(int64_t hidden_size, bool under_muon) const {
  const double of_adamw =
      std::min(rate, rate * std::pow(largest_hidden_size / static_cast<double>(hidden_size), falloff));
  return under_muon ? 3 * of_adamw : of_adamw;
}

int64_t Defaults::warmup_for(int64_t steps) const {
  return std::max(std::min<int64_t>(steps / warmup_parts, 100), std::min<int64_t>(steps / 100, 2000));
}

bool is_tiny(const DataAmount& data) { return data.examples < 1000 && data.tokens < 100'000; }

int64_t held_out_for(const DataAmount& data, int64_t distinct_examples) {
  if (is_tiny(data)) return 0;
  if (data.examples == 0) return std::min<int64_t>(std::llround(data.tokens / 50), 250'000);
  // One document has many tokens to validate on, and one answer few.
  if (distinct_examples < (data.is_mostly_prose() ? 50 : 500)) return 0;
  return std::min(distinct_examples, kManyExamples) / 50;
}

const Preset& preset_for(const DataAmount& data, bool on_gpu) {
  // Scarce data is repeated until the budget is spent, by a model that may be larger than the data.
  const double affordable = std::sqrt(budget_on(on_gpu) / (6 * kTokensForAParameter));
  const double for_repeats = std::min(data.tokens * (data.translations > 0 ? 16 : 8), 1.5 * affordable);
  const double most = on_gpu ? std::max(for_repeats, data.tokens / kTokensForAParameter) : for_repeats;
  const Preset* chosen = &presets().front();
  for (const Preset& preset : presets()) {
    if (!preset.fixed_vocabulary && static_cast<double>(ParameterLayout(preset.config).linear_size()) <= most)
      chosen = &preset;
  }
  return *chosen;
}

int64_t vocabulary_for(const DataAmount& data) {
  const double entries = 20 * std::cbrt(static_cast<double>(data.bytes) + 1);
  return int64_t{1} << std::clamp<int64_t>(std::llround(std::log2(entries)), 9, 15);
}

bool ties_embeddings(const DataAmount& data, const ModelConfig& config) {
  return !is_tiny(data) && parameters_of(config) > data.tokens;
}

double epochs_for(Start start, const DataAmount& data, double flops_of_a_token, bool on_gpu) {
  const bool is_random = start == Start::random_weights;
  // A model learns plain text by heart far sooner than answers that it must work out.
  const double most = is_random && data.is_mostly_prose() ? 4 * kHarmlessEpochs : defaults_for(start).epochs;
  if (on_gpu && !is_random) return most;
  const double affordable = with_two_digits(budget_on(on_gpu) / (flops_of_a_token * data.tokens));
  return std::clamp(affordable, on_gpu || !is_random ? 1.0 : 1e-9, most);
}

bool repeats_much(const DataAmount& data, double epochs) { return !is_tiny(data) && epochs > kHarmlessEpochs; }

int64_t rows_for(Start start, int64_t all_rows, int64_t row_length, int64_t readers, int64_t usual_rows) {
  const bool is_random = start == Start::random_weights;
  const int64_t steps_in_an_epoch = is_random ? 100 : 16;
  const int64_t least = is_random ? ceil_div(2048, row_length * readers) : 1;
  return std::min(std::max(all_rows / steps_in_an_epoch / readers, least), usual_rows);
}

Regularization regularization_for(const DataAmount& data, const ModelConfig& config, double epochs,
                                  const RateSchedule& rates) {
  const double usual_decay = defaults_for(Start::random_weights).weight_decay;
  if (!repeats_much(data, epochs)) return {.weight_decay = usual_decay};
  const double capacity = std::min(parameters_of(config) / data.tokens, 1.0);  // to learn the data by heart
  const double triplings = std::log(epochs / kHarmlessEpochs) / std::log(3.0);
  // Weights forget an update after 1 / (rate × decay) steps.
  const double memory = static_cast<double>(rates.planned_steps()) * std::max(2 / epochs, 0.02);
  return {.dropout = std::round(10 * capacity * std::min(triplings, 1.5)) / 100,
          .label_smoothing = data.translations > 0 ? 0.1 : 0,
          .weight_decay = with_two_digits(std::clamp(capacity / (rates.peak * memory), usual_decay, 2.0))};
}

void spare_from_fp8(PrecisionSettings& precision, const ModelConfig& config, bool has_weights) {
  const bool is_narrow = config.hidden_size <= 512;
  // A trained head's logits are sharp, and FP8 would cost them about as much as all the layers together. A narrow head
  // gains no time by it: casting the logits' gradient takes about as long as the products save.
  if (precision.head == Precision::automatic && (has_weights || is_narrow)) precision.head = Precision::bf16;
  // A narrow model has memory to spare, and loses under 2% of its speed.
  if (precision.saved == Precision::automatic && is_narrow) precision.saved = Precision::bf16;
}

OptimizerChoice optimizer_for(const ModelConfig& config, int64_t row_length, int64_t rows_per_step) {
  // Published: Muon's lead over a tuned AdamW shrinks from 1.4× at 0.1 billion parameters to 1.1× at 1.2 billion.
  const double lead = std::lerp(1.4, 1.1, std::clamp(std::log(parameters_of(config) / 1e8) / std::log(12.0), 0.0, 1.0));
  constexpr double kSlowerThanFp8 = 1.6;
  const double step = config.training_flops(row_length) * static_cast<double>(row_length * rows_per_step);
  const double cost = 1 + kSlowerThanFp8 * Muon::flops_for(config) / step;
  return {cost < lead, fmt::format("here Muon should need {:.0f}% fewer steps than AdamW, each about {:.0f}% longer",
                                   100 * (1 - 1 / lead), 100 * (cost - 1))};
}

}  // namespace octavo
