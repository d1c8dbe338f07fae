#include "train/settings.h"

#include "core/error.h"
#include "parallel/world.h"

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
  if (deterministic && precision.attention == Precision::fp8)
    warn("falling back to --attention-precision bf16: FP8 attention is not deterministic");
  // On shorter rows, casting attention's operands takes most of the time that its products save.
  const bool has_short_rows = sequence.value_or(0) < 4096;
  if (deterministic || (precision.attention == Precision::automatic && (has_short_rows || lora_rank)))
    precision.attention = Precision::bf16;
  precision.resolve(info, true);
}

std::unique_ptr<Backend> StepSettings::open_device() {
  std::unique_ptr<Backend> backend = open_backend(device, deterministic, rank_on_machine());
  resolve(backend->info());
  return backend;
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
          .mesh = &mesh};
}

}  // namespace octavo
