#pragma once

#include <memory>
#include <optional>

#include "infer/engine_load.h"
#include "infer/request.h"
#include "model/model_folder.h"

namespace octavo {

/// What is left out is chosen to suit the model and the device.
struct EngineSettings {
  Precision cache = Precision::automatic;  ///< FP8 or BF16; by default as the model runs
  std::optional<int64_t> context;
  std::optional<int64_t> cache_tokens;
  std::optional<int64_t> sequences;    ///< that run at once; each beam is one
  std::optional<int64_t> step_tokens;  ///< that one forward pass reads
  bool share_prefixes = true;
  std::filesystem::path draft;  ///< optional: a small model that proposes tokens
  int64_t draft_tokens = 3;     ///< that it proposes at once
};

/// A model that is being trained on the same device.
struct LiveModel {
  const Model* model = nullptr;
  Tokenizer tokenizer;
  std::optional<ModelFolder> base;  ///< under adapters
  double temperature = 1;           ///< divides the logits, and so counts in the log-probabilities too
};

/// Runs many requests at once on one model. Any thread may drive it, but only one at a time.
class Engine {
 public:
  Engine(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EngineSettings& settings);
  /// On random weights.
  Engine(Backend& backend, const ModelConfig& config, const Numerics& numerics, const EngineSettings& settings);
  Engine(Backend& backend, const LiveModel& live, const Numerics& numerics, const EngineSettings& settings);
  ~Engine();

  /// On an idle engine: takes a live model's weights as they are now, and forgets all that it has cached.
  void refresh();

  /// These never change, so any thread may use them.
  const RequestLimits& limits() const;
  /// "1,024 tokens in FP8; ...": the cache and the limits.
  std::string describe() const;

  /// Checks the request and queues it. Requests start in the order in which they come.
  RequestId add(Request request);
  /// Frees its pages, and it has no more updates. Does nothing to one that has finished.
  void cancel(RequestId id);

  /// Starts a forward pass, and waits for the one before it. There is at most one update of each request.
  std::vector<Update> step();
  /// Whether `step` has nothing to do.
  bool idle() const;

  /// Runs these on an idle engine, and returns the whole of each, in order.
  std::vector<Update> run(std::vector<Request> requests);

  EngineLoad load() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo
