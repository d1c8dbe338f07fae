#pragma once

#include "infer/engine.h"
#include "train/initial_model.h"

namespace octavo {

/// How a run sets up the engine that samples the model which it trains.
class RolloutEngine {
 public:
  RolloutEngine(const TrainSettings& settings, const InitialModel& initial, const BatchShape& shape);

  /// The least that `open` takes. The cache grows into what memory is free.
  Memory plan(Backend& backend, const Model& model) const;
  std::unique_ptr<Engine> open(Backend& backend, const Model& model, const Tokenizer& tokenizer) const;

 private:
  EngineSettings settings_on(const Backend& backend, const Model& model) const;

  std::optional<ModelFolder> base_;
  double temperature_;
  int64_t prompts_;  ///< of a step, on all ranks
  int64_t samples_;
  int64_t context_;
};

}  // namespace octavo
