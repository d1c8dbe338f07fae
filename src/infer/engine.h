#pragma once

#include <memory>
#include <optional>

#include "infer/request_runner.h"
#include "model/hf/model_folder.h"
#include "model/memory.h"
#include "parallel/mesh.h"

namespace octavo {

/// What is left out is chosen to suit the model and the device.
struct EngineSettings {
  Precision cache = Precision::automatic;  ///< FP8 or BF16; by default as the model runs
  std::optional<int64_t> context;
  std::optional<int64_t> cache_tokens;
  std::optional<int64_t> sequences;    ///< that run at once; each beam is one
  std::optional<int64_t> step_tokens;  ///< that one forward pass reads
  bool share_prefixes = true;
  std::filesystem::path draft;  ///< optional: a small model or a draft head that proposes tokens, or `ngram`
  int64_t draft_tokens = 7;     ///< the most that it proposes at once
  SuppressedTokens suppressed;
  /// A request whose mask is late sits a step out, so that it holds up no other. Which steps run then depends on
  /// timing.
  bool skips_late_masks = false;
  std::optional<Tokenizer> tokenizer;  ///< for the grammars of a model that has none
  AdapterLimits adapters;              ///< less their type
  /// Queues a step before the last one's result is known. By default only a GPU does: a CPU would gain nothing.
  std::optional<bool> overlaps_steps;

  bool drafts_ngrams() const { return draft == "ngram"; }
  bool has_draft_model() const { return !draft.empty() && !drafts_ngrams(); }
};

/// A model that is being trained on the same device.
struct LiveModel {
  const Model* model = nullptr;
  std::optional<Tokenizer> tokenizer;  ///< a plan needs none
  std::optional<ModelFolder> base;     ///< under adapters
  double temperature = 1;              ///< divides the logits, and so counts in the log-probabilities too
};

/// Runs many requests at once on one model.
class Engine final : public RequestRunner {
 public:
  /// The ranks of `mesh.tensor` split the model, and must all make the same calls. All the mesh's engines get the same
  /// limits.
  Engine(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EngineSettings& settings,
         const Mesh& mesh = Mesh::alone());
  /// On random weights.
  Engine(Backend& backend, const ModelConfig& config, const Numerics& numerics, const EngineSettings& settings);
  Engine(Backend& backend, const LiveModel& live, const Numerics& numerics, const EngineSettings& settings);
  ~Engine() override;

  /// With the smallest cache that it would accept. The live model may lie on dry memory.
  static Memory least_memory(Backend& backend, const LiveModel& live, const Numerics& numerics,
                             const EngineSettings& settings);

  /// On an idle engine: takes a live model's weights as they are now, and forgets all that it has cached.
  void refresh();

  const RequestLimits& limits() const override;
  std::string describe() const override;
  void load_adapter(std::shared_ptr<const AdapterWeights> weights) override;
  void add_as(RequestId id, Request request) override;
  void cancel(RequestId id) override;
  std::vector<Update> step() override;
  bool idle() const override;
  EngineLoad load() const override;

  /// Runs these on an idle engine, and returns the whole of each, in order.
  std::vector<Update> run(std::vector<Request> requests);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo
