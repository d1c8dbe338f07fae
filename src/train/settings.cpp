#include "train/settings.h"

#include "core/error.h"
#include "core/log.h"
#include "parallel/world.h"
#include "train/defaults.h"

namespace octavo {

void StepSettings::resolve(const DeviceInfo& info) {
  if (recompute_layers && !recompute && !recompute_mlp)
    reject("--recompute-layers needs --recompute or --recompute-mlp; pass one");
  if (lora_rank) {
    lora_alpha = lora_alpha.value_or(2.0 * static_cast<double>(*lora_rank));
    if (precision.optimizer == Precision::automatic) precision.optimizer = Precision::fp32;  // adapters are small
  } else if (lora_alpha || !lora_targets.empty()) {
    reject("--lora-alpha and --lora-targets need --lora-rank; pass it too, such as --lora-rank 16");
  }
  if (optimizer == OptimizerKind::muon && (lora_rank || precision.moments == Precision::fp8)) {
    reject("--optimizer muon cannot be given with {}; leave one out",
           lora_rank ? "--lora-rank, or an adapter as the model" : "--moment-precision fp8");
  }
  if (deterministic && precision.attention == Precision::fp8)
    warn("falling back to --attention-precision bf16: FP8 attention is not deterministic");
  // On shorter rows, casting attention's operands takes most of the time that its products save.
  const bool has_short_rows = sequence.value_or(0) < 4096;
  if (deterministic || (precision.attention == Precision::automatic && (has_short_rows || lora_rank)))
    precision.attention = Precision::bf16;
  precision.resolve(info, true);
}

std::unique_ptr<Backend> StepSettings::open_backend() const {
  return octavo::open_backend(device, deterministic, rank_on_machine());
}

void StepSettings::continue_adapter(const LoraSettings& own) {
  lora_rank = lora_rank.value_or(own.rank);
  lora_alpha = lora_alpha.value_or(own.alpha);
  if (lora_targets.empty()) lora_targets = own.targets;
}

void StepSettings::default_sizes(int64_t rows, int64_t length, int64_t micro_batches) {
  has_default_batch = !batch;
  has_default_sequence = !sequence;
  // A preset's accumulation goes with its batch. Whoever sets the batch gets steps of that size.
  accumulate = accumulate.value_or(batch ? 1 : micro_batches);
  batch = batch.value_or(rows);
  sequence = sequence.value_or(length);
  if (global_batch) divide_global_batch(layout.shape().data);
}

void StepSettings::divide_global_batch(int64_t readers) {
  const int64_t share = ceil_div(global_batch.value(), readers);
  accumulate = ceil_div(share, batch.value());
  batch = ceil_div(share, *accumulate);
  if (*accumulate > kMostMicroBatches)
    reject("--global-batch comes to {} micro-batches on a rank, and a step may have {}; raise --batch", *accumulate,
           kMostMicroBatches);
}

std::string StepSettings::choose_optimizer(const ModelConfig& config, bool has_weights) {
  choose_balancing(config, has_weights);
  OptimizerChoice choice{optimizer == OptimizerKind::muon};
  if (optimizer == OptimizerKind::automatic) {
    if (has_weights || lora_rank) {
      choice.reason = "Muon can harm a trained model";
    } else if (tunes_adamw || precision.moments == Precision::fp8) {
      choice.reason = "its own flags are given";
    } else {
      choice = optimizer_for(config, sequence.value(), rows_per_step());
    }
  }
  optimizer = choice.is_muon ? OptimizerKind::muon : OptimizerKind::adamw;
  // A trained model's large scores may be what it has learned.
  if (choice.is_muon) score_limit = score_limit.value_or(has_weights ? 0 : kScoreLimit);
  return choice.reason;
}

void StepSettings::choose_balancing(const ModelConfig& config, bool has_weights) {
  const MixtureSpec* mixture = config.mixture();
  if (mixture == nullptr) {
    if (balance_loss.value_or(0) > 0 || balance_rate.value_or(0) > 0)
      reject("--balance-loss and --balance-rate need a mixture of experts, and this model is dense; leave them out");
    return;
  }
  if (balance_rate.value_or(0) > 0 && (!mixture->has_choice_bias || lora_rank)) {
    reject("--balance-rate moves the routers' bias, which {}; use --balance-loss",
           lora_rank ? "is frozen under --lora-rank" : fmt::format("a {} model does not have", config.family));
  }
  // A trained router is balanced for its own data, and forcing that on a narrow set would undo what it has learned.
  const bool is_left_open = !has_weights && !lora_rank && !balance_loss && !balance_rate;
  balance_loss = balance_loss.value_or(is_left_open && !mixture->has_choice_bias ? 0.01 : 0);
  balance_rate = balance_rate.value_or(is_left_open && mixture->has_choice_bias ? 0.001 : 0);
}

Numerics StepSettings::teacher_numerics() const {
  const Numerics own = precision.numerics();
  return {.activations = own.activations, .weights = own.activations, .fp8_blocks = own.fp8_blocks};
}

TrainerOptions StepSettings::trainer_options(const ModelConfig& config, const Mesh& mesh) const {
  const Recompute short_of_all = recompute_mlp ? Recompute::mlp : Recompute::none;
  return {.config = config,
          .numerics = precision.numerics(),
          .shape = BatchShape::rows(batch.value(), sequence.value()),
          .accumulate = accumulate.value(),
          .recompute = {recompute ? Recompute::layer : short_of_all, recompute_layers.value_or(INT64_MAX)},
          .adam = adam,
          .seed = static_cast<uint64_t>(seed),
          .lora = lora_rank ? std::optional(LoraSettings{*lora_rank, lora_alpha.value(), lora_targets}) : std::nullopt,
          .weight_layouts = weight_layouts,
          .mesh = &mesh,
          .muon = optimizer == OptimizerKind::muon ? std::optional(MuonSettings{muon_momentum, score_limit.value_or(0)})
                                                   : std::nullopt,
          .balancing = {balance_loss.value_or(0), balance_rate.value_or(0)}};
}

}  // namespace octavo
