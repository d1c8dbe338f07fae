#pragma once

#include <array>
#include <map>

#include "infer/kv_cache.h"
#include "infer/steering_input.h"
#include "infer/step_input.h"
#include "model/model.h"

namespace octavo {

/// Runs planned steps on a device. One may be queued while the one before it runs.
class Runner {
 public:
  /// Keeps references to `backend`, `model` and `cache`. `suppressed` is that of Sample. The inputs of
  /// `kept_layers` outlast each step, for a draft head.
  Runner(Backend& backend, const Model& model, const KvCache& cache, const StepLimits& limits, Arena& arena,
         const int32_t* suppressed = nullptr, std::vector<size_t> kept_layers = {});

  /// On dry memory: enters in the plan the scratch space of any step.
  void plan() const;

  int64_t most_tokens() const { return limits_.tokens; }
  int64_t vocabulary() const { return model_.config().vocabulary; }
  bool is_recurrent() const { return model_.config().delta_net() != nullptr; }

  /// A step with steered samples stops before its first sample. Nothing else may use the scratch space until
  /// `finish_steered` has queued the rest, so their masks can be made while the layers run.
  void launch(const StepPlan& plan);
  void finish_steered(std::span<const SteeredSample> steered);
  int64_t under_way() const { return launched_ - collected_; }
  /// Waits for the earliest step under way. Its result lasts until the next launch.
  StepChoices collect();

  /// Of the latest step: each token's row.
  const std::vector<int32_t>& rows_of_tokens() const { return rows_of_tokens_; }

  // A draft head's table of states has two parts for the model's steps, and then one for its own latest samples.
  enum class States : uint8_t { even_step, odd_step, own };
  bool is_draft_head() const { return static_cast<bool>(states_); }
  int32_t first_row_of(States part) const { return static_cast<int32_t>(static_cast<int64_t>(part) * largest_.rows); }
  /// Projects what the model has kept of its latest step. On dry memory that is its largest.
  void read_states(const Runner& model, States part) const;

 private:
  /// The host's side of one step.
  struct Staging {
    Buffer memory{nullptr, nullptr};
    std::unique_ptr<Event> done;
    StepChoices result;
  };

  enum class Part : uint8_t { whole, before_samples, rest };

  StepShape with_adapters(StepShape shape) const;
  void forward(const StepInput& input, Part part = Part::whole) const;
  void predict(const Context& context, const Decoder::Activations& activations, const Tensor& rows, int64_t first,
               const Tensor& logits) const;
  void forward_or_replay(const StepShape& shape, const StepInput& input, Part part);
  void fetch_choices(Staging& staging);

  Backend& backend_;
  const Model& model_;
  const KvCache& cache_;
  StepLimits limits_;
  Heads heads_;  ///< this rank's, which the KV cache requires to be alike in all layers
  StepShape largest_;
  int64_t input_bytes_;
  void* input_;
  Choice* chosen_;
  Choice* alternatives_;
  const int32_t* suppressed_;
  SteeringInput steering_;
  KeptInputs kept_;
  Tensor states_;
  std::vector<int32_t> rows_of_tokens_;
  int64_t latest_rows_;
  std::optional<StepInput> unfinished_;
  std::array<Staging, 2> stagings_;
  std::map<std::pair<StepShape, Part>, Backend::Work> graphs_;  ///< empty for a shape that has run only once
  int64_t launched_ = 0;
  int64_t collected_ = 0;
};

}  // namespace octavo
