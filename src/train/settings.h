#pragma once

#include <filesystem>
#include <optional>

#include "backend/devices.h"
#include "data/settings.h"
#include "model/hf/model_folder.h"
#include "model/numerics.h"
#include "parallel/settings.h"
#include "train/objectives/settings.h"
#include "train/schedule.h"
#include "train/step/trainer.h"

namespace octavo {

enum class OptimizerKind : uint8_t { automatic, adamw, muon };

constexpr std::string_view name_of(OptimizerKind kind) { return kind == OptimizerKind::muon ? "Muon" : "AdamW"; }

/// A flag that Octavo sets from the data, unless the user does.
enum class Switch : uint8_t { automatic, on, off };

constexpr Switch switch_of(bool is_on) { return is_on ? Switch::on : Switch::off; }

/// What decides the work of one step. `train` and `bench train` share it, and so run the same step.
struct StepSettings {
  static constexpr int64_t kMostMicroBatches = 65536;

  DeviceChoice device = DeviceChoice::automatic;
  PrecisionSettings precision;
  std::optional<int64_t> batch;
  std::optional<int64_t> sequence;
  std::optional<int64_t> accumulate;
  std::optional<int64_t> global_batch;  ///< the rows of a step on all ranks together
  bool has_default_batch = false;       ///< the user left it out
  bool has_default_sequence = false;    ///< likewise
  LayoutSettings layout;
  bool recompute = false;
  bool recompute_mlp = false;
  std::optional<int64_t> recompute_layers;  ///< without it, all
  WeightLayouts weight_layouts = WeightLayouts::automatic;
  bool deterministic = false;
  OptimizerKind optimizer = OptimizerKind::automatic;
  AdamSettings adam;
  bool tunes_adamw = false;  ///< the user has set its betas or its epsilon
  double muon_momentum = MuonSettings().momentum;
  std::optional<double> score_limit;
  int64_t seed = 0;
  std::optional<int64_t> lora_rank;  ///< without it, every parameter is trained
  std::optional<double> lora_alpha;
  std::vector<std::string> lora_targets;
  std::optional<double> balance_loss;
  std::optional<double> balance_rate;

  std::unique_ptr<Backend> open_backend() const;
  /// Settles the precisions for a device, and LoRA's settings.
  void resolve(const DeviceInfo& info);

  /// Gives the sizes that were left out these values, and fits the micro-batches to any global batch.
  void default_sizes(int64_t rows, int64_t length, int64_t micro_batches);
  /// Takes from an adapter what the flags leave out.
  void continue_adapter(const LoraSettings& own);
  /// Sets `accumulate`, and lowers `batch` to what that needs.
  void divide_global_batch(int64_t readers);
  /// Once the sizes are set.
  int64_t rows_per_step() const {
    return global_batch.value_or(batch.value() * accumulate.value() * layout.shape().data);
  }

  /// Once the sizes are set. It calls `choose_balancing` too. Returns why, where the choice was Octavo's.
  std::string choose_optimizer(const ModelConfig& config, bool has_weights);

  /// Settles how a mixture's experts are balanced, and refuses what the model cannot do.
  void choose_balancing(const ModelConfig& config, bool has_weights);

  /// After those.
  TrainerOptions trainer_options(const ModelConfig& config, const Mesh& mesh) const;
  /// The run's precision, with a BF16 head.
  Numerics teacher_numerics() const;
};

enum class GuardMode : uint8_t { on, warn, off };

struct GuardSettings {
  GuardMode mode = GuardMode::on;
  std::optional<int64_t> health_every;  ///< 0 for never
  bool reset = false;                   ///< undoes its earlier actions
};

enum class FinalModel : uint8_t { automatic, best, last };

/// A training run as the user asks for it. What is left out is filled in as the run starts.
struct TrainSettings {
  std::string model;  ///< empty for a preset that suits the data
  DataSettings data;
  std::filesystem::path tokenizer;
  std::optional<int64_t> vocabulary;
  Switch tied_embeddings = Switch::automatic;
  Switch trains_reverse = Switch::automatic;
  Switch augments = Switch::automatic;
  std::filesystem::path out;
  bool resume = false;

  ObjectiveSettings objective;
  StepSettings step;
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  std::optional<double> learning_rate;
  std::optional<int64_t> warmup;
  ScheduleKind schedule = ScheduleKind::automatic;
  std::optional<double> final_rate_share;
  std::optional<int64_t> patience;  ///< 0 for no end
  FinalModel final_model = FinalModel::automatic;
  bool keeps_rows_per_step = false;      ///< on a resume: the user has not set them anew
  bool keeps_data_flags = true;          ///< likewise, those that make its examples
  std::optional<double> planned_epochs;  ///< on a resume: the run's own
  bool has_weight_decay = false;         ///< the user has set the one in `step`
  bool has_dropout = false;              ///< likewise in `objective`
  bool has_label_smoothing = false;
  bool has_valid_split = false;  ///< likewise in `data`

  std::optional<int64_t> valid_every;
  std::optional<int64_t> save_every;  ///< in steps; without it, the clock decides
  std::optional<double> save_minutes;
  int64_t keep = 3;
  std::optional<int64_t> stop_at;
  GuardSettings guard;
};

}  // namespace octavo
