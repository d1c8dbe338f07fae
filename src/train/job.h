#pragma once

#include "data/token_cache.h"
#include "train/origin.h"
#include "train/run_folder.h"
#include "train/schedule.h"

namespace octavo {

/// The inputs of a run, read, checked and resolved.
struct Job {
  Tokenizer tokenizer;
  ModelConfig config;
  TokenStream text;
  std::optional<TokenStream> valid_text;
  RateSchedule rates;
  RunState state;  ///< where it starts
};

struct Corpora {
  Corpus train;
  std::optional<Corpus> valid;

  static Corpora open(const TrainSettings& settings);
};

/// What a run trains, which is known before its text is tokenized.
struct ModelChoice {
  Tokenizer tokenizer;
  ModelConfig config;
  RunState state;  ///< of a fresh start, less the fingerprints
};

/// Loads or trains the tokenizer. Refuses a checkpoint of another shape.
ModelChoice choose_model(TrainSettings& settings, const Origin& origin, const Corpus& corpus,
                         const ResumePoint& checkpoint);

/// Gets the tokens, and fills in the settings that depend on them. Refuses a checkpoint of other data.
Job prepare_job(TrainSettings& settings, const ModelChoice& choice, const Corpora& corpora,
                const ResumePoint& checkpoint);

}  // namespace octavo
