#pragma once

#include "data/dataset.h"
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
};

/// Gets the tokens, and fills in the settings that depend on them. Refuses a checkpoint of other data.
TrainingJob prepare_job(TrainSettings& settings, const ModelChoice& choice, Inputs inputs,
                        const ResumePoint& checkpoint);

}  // namespace octavo
