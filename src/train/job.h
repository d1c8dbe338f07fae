#pragma once

#include "data/batches/items.h"
#include "train/defaults.h"
#include "train/model_choice.h"
#include "train/schedule.h"

namespace octavo {

/// The inputs of a run, read, checked and resolved.
struct TrainingJob {
  Tokenizer tokenizer;
  ModelConfig config;
  Dataset data;
  std::optional<Dataset> valid;
  RunState state;  ///< where it starts
  Start start = Start::random_weights;
  RateSchedule rates;
  BatchShape shape;  ///< that every micro-batch of training and of validation fits
  Lineage lineage;
  std::shared_ptr<const Items> items;  ///< the rows of `data`, where they are preferences or prompts
  std::shared_ptr<const Items> valid_items;
  std::vector<LanguagePair> directions;  ///< in which it trains to translate
  bool holds_out = true;                 ///< or else all of `data` is validated on

  int64_t first_row_of(int64_t step) const { return state.rows_seen + (step - 1 - state.step) * state.rows_per_step; }
};

/// Refuses a model and a shape that do not fit in memory, under the settings as they are then.
using MemoryCheck = std::function<void(const ModelConfig& config, const BatchShape& shape)>;

/// Gets the tokens, and fills in the settings that depend on them. Refuses a checkpoint of other data.
TrainingJob prepare_job(TrainSettings& settings, const ModelChoice& choice, Inputs inputs,
                        const ResumePoint& checkpoint, const MemoryCheck& check_memory);

}  // namespace octavo
