#pragma once

#include <deque>
#include <span>

#include "model/health.h"
#include "train/step/pass_sizes.h"
#include "train/step/step.h"

namespace octavo {

/// How a mixture's experts are kept evenly loaded.
struct Balancing {
  double loss = 0;       ///< the weight of the auxiliary loss
  double bias_rate = 0;  ///< what a step moves each router's bias by
};

/// How many layouts of each FP8 weight are kept. The results are the same.
enum class WeightLayouts : uint8_t { automatic, one, two };

struct TrainerOptions {
  ModelConfig config;
  Numerics numerics;
  BatchShape shape;
  int64_t accumulate = 1;  ///< micro-batches in a step, at most
  RecomputePlan recompute;
  AdamSettings adam;
  uint64_t seed = 0;
  std::optional<LoraSettings> lora;
  WeightLayouts weight_layouts = WeightLayouts::automatic;
  std::optional<TeacherOptions> teacher;
  double dropout = 0;
  double label_smoothing = 0;
  bool takes_logprob_gradients = false;  ///< its steps come with a LogprobGradient, and micro-batches of any fill
  double temperature = 1;                ///< divides the logits; only with that
  bool inspects = true;                  ///< the memory plan leaves room for `inspect_next`
  const Mesh* mesh = &Mesh::alone();
  std::optional<MuonSettings> muon;                           ///< without it, AdamW trains everything
  std::function<Memory(Backend&, const Model&)> plan_engine;  ///< of one that will sample the model
  Balancing balancing;
};

/// Turns the log-probabilities of a micro-batch's predictions into the gradient of the step's loss in each, in place.
using LogprobGradient = std::function<void(size_t micro_batch, std::span<float> values)>;

/// What an objective measures besides its loss, by name.
using Figures = std::vector<std::pair<std::string, double>>;

/// A tensor whose amax was well beyond what its delayed scale allowed for, or not finite.
struct Overshoot {
  static constexpr float kLeast = 4;

  std::string tensor;
  float factor = 0;
};

struct StepResult {
  int64_t step = 0;
  double learning_rate = 0;
  double loss = 0;  ///< the weighted mean over the step's predictions
  double grad_norm = 0;
  bool skipped = false;
  int64_t tokens = 0;
  double seconds = 0;  ///< since the step before it ended, or since it was submitted if the device was idle
  Figures figures;
  std::vector<Overshoot> overshoots;
  std::optional<Health> health;                         ///< of its first micro-batch, if it was inspected
  std::map<size_t, std::vector<int64_t>> expert_loads;  ///< the tokens that chose each, by the layer

  /// The busiest expert's load over the mean, in the worst layer. Nothing in a dense model.
  std::optional<double> max_expert_load() const;
};

/// Runs optimizer steps. The host prepares one step while the device runs the one before, and waits within one only
/// for a LogprobGradient. Among several ranks, all make the same calls, each with its own rows, and get the same
/// results.
class Trainer {
 public:
  static constexpr size_t kStepsInFlight = 2;

  /// Allocates nothing. Refuses a job that does not fit.
  static Memory plan(Backend& backend, const TrainerOptions& options);

  /// Settles an automatic number of layouts: two, if they fit and the model is dense.
  static TrainerOptions fitted(Backend& backend, TrainerOptions options);
  /// `plan` without that and without the refusal. It gives up early on a job that does not fit.
  static Memory measure(Backend& backend, const TrainerOptions& options);
  /// Goes through one step on dry memory, for those that watch the back end and the mesh.
  static void trace(Backend& backend, const TrainerOptions& options);

  /// Plans the memory, refuses a job that does not fit, and allocates. The weights are then the caller's to set.
  Trainer(Backend& backend, const TrainerOptions& options);
  /// Waits for any step in flight.
  ~Trainer();
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  Backend& backend() const { return backend_; }
  const Memory& memory() const { return memory_; }
  const Model& model() const { return placed_->model; }
  const Optimizer& optimizer() const { return placed_->optimizer; }
  const std::optional<Teacher>& teacher() const { return placed_->teacher; }
  /// The one with room for any micro-batch.
  const Pass& pass() const { return placed_->passes.largest(); }
  /// The one that a step would run this batch in. All ranks must ask together.
  const Pass& pass_for(const Batch& batch) const { return placed_->passes.fitting(batch); }

  /// Call once the weights are set. It rehearses on `sample`, which calibrates FP8 unless `saved` has every scale.
  /// `weight` is about that of a prediction in a step's loss, where that is no mean over them.
  void start(const Batch& sample, const SavedScales& saved, std::optional<double> weight = {});

  /// Queues a step. Fewer than kStepsInFlight may be waiting to be collected. With `logprob_gradient` it may have any
  /// number of micro-batches, and the loss is the caller's to know.
  void submit(int64_t step, double learning_rate, std::span<const Batch> batches,
              const LogprobGradient& logprob_gradient = {});
  /// Has the next step measure its health, if it runs in FP8. Its results stay the same.
  void inspect_next() { inspects_next_ = options_.inspects && options_.numerics.fp8_blocks; }
  /// Waits for the oldest step.
  StepResult collect();
  size_t in_flight() const { return queue_.size(); }

  /// Whether later steps replay what `start` recorded, or queue their ops one by one.
  void replay(bool on) { replays_ = on; }

 private:
  struct Placed {
    Placed(const TrainerOptions& options, Memory& memory);

    /// Of so many micro-batches, each full of predictions.
    void run_dry_step(const Context& context, int64_t micro_batches) const;
    /// The same for all other sizes of micro-batches and of head chunks.
    void run_dry_sizes(const Context& context) const;

    Model model;
    Optimizer optimizer;
    std::optional<Teacher> teacher;
    PassSizes passes;
  };

  class Submission;

  struct Queued {
    StepResult result;
    const StepControl* control;     ///< in staging memory
    std::span<const Scale> scales;  ///< likewise, before their update
    Tensor loads;                   ///< likewise
    std::unique_ptr<Event> done;
  };

  void try_out(const Batch& sample, double weight, Scaling scaling);
  void time_each_size(const Batch& sample, double weight);
  void agree_on_scales() const;
  std::span<const Scale> fetch_scales(int64_t slot);
  /// After the update. Clears them for the next step.
  Tensor fetch_loads(int64_t slot);
  /// Stages the batch, and returns how many of its predictions count.
  int64_t send(const Pass& pass, const Batch& batch, float weight_scale, int64_t slot, uint64_t dropout_key = 0);

  Backend& backend_;
  TrainerOptions options_;
  Memory memory_;
  std::unique_ptr<Placed> placed_;
  std::map<const Pass*, StepPieces> recorded_;
  std::map<const Pass*, StepPieces> op_by_op_;
  bool replays_ = true;
  bool inspects_next_ = false;
  Buffer staged_batches_{nullptr, nullptr};
  Buffer staged_controls_{nullptr, nullptr};
  Buffer staged_scales_{nullptr, nullptr};
  Buffer staged_loads_{nullptr, nullptr};
  std::deque<Queued> queue_;
  std::unique_ptr<Event> last_done_;
  int64_t submitted_ = 0;
};

}  // namespace octavo
