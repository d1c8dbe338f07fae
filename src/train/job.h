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

/// Gets the tokenizer and the tokens, and fills in the settings that depend on them. Refuses to resume a checkpoint
/// that was made with other data or another shape.
Job prepare_job(TrainSettings& settings, const Origin& origin, const Corpora& corpora,
                const std::optional<CheckpointStore::Found>& checkpoint);

}  // namespace octavo
