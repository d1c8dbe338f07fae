#include "options/shared_flags.h"

#include "model/arch/family.h"
#include "parallel/world.h"
#include "train/run_folder.h"
#include "train/sensitivity/sensitive_layers.h"

namespace octavo {
namespace {

void add_precision(Flags& flags, std::string name, Precision& target, std::initializer_list<Precision> allowed,
                   std::string help) {
  std::vector<std::pair<std::string, Precision>> choices{{"auto", Precision::automatic}};
  for (const Precision precision : allowed) choices.emplace_back(name_of(precision), precision);
  flags.choice(std::move(name), target, choices, std::move(help));
}

/// Where FP8 is used, and with which scales.
void add_fp8_flags(Flags& flags, PrecisionSettings& precision) {
  flags.section("FP8");
  flags.choice("recipe", precision.recipe.kind,
               {{"delayed", RecipeKind::delayed}, {"current", RecipeKind::current}, {"block", RecipeKind::block}},
               "Scale each tensor by its earlier amaxes or by its own, or scale each block");
  flags.integer("bf16-first", precision.in_bf16.first, {0, kMostLayers}, "Keep the first so many layers in BF16");
  flags.integer("bf16-last", precision.in_bf16.last, {0, kMostLayers}, "Keep the last so many layers in BF16");
  flags
      .texts("bf16-layers", precision.in_bf16.names, "Keep these in BF16, by parts of their names: 3, down_proj, 0.mlp")
      .placeholder = "NAME";
  flags.toggle("all-fp8", precision.all_fp8, "Use FP8 even in the layers of a trained model that it harms most");
  add_precision(flags, "head-precision", precision.head, {Precision::fp8, Precision::bf16},
                "Of the output head under FP8; auto is FP8 to pre-train a model wider than 512, else BF16");
}

bool tunes_fp8(const Flags& flags) {
  constexpr std::array kNames{"recipe", "bf16-first", "bf16-last", "bf16-layers", "all-fp8", "head-precision"};
  return std::ranges::any_of(kNames, [&](const char* name) { return flags.given(name); });
}

void add_recipe_flags(Flags& flags, Recipe& recipe) {
  flags.integer("amax-history", recipe.history, {1, 65536}, "Steps of amax that a scale remembers");
  flags.choice("amax-rule", recipe.rule, {{"max", AmaxRule::max}, {"most-recent", AmaxRule::most_recent}},
               "Which amax of the history sets the scale");
  flags.integer("margin", recipe.margin, {0, 64}, "Powers of two of headroom above that amax");
  flags.choice("fp8-format", recipe.formats, {{"hybrid", Fp8Formats::hybrid}, {"e4m3", Fp8Formats::e4m3}},
               "hybrid is E4M3 forward and E5M2 backward");
  flags.choice("fast-accumulation", recipe.fast_accumulation,
               {{"all", FastAccumulation::all}, {"forward", FastAccumulation::forward}, {"off", FastAccumulation::off}},
               "Where an FP8 GEMM may sum with fewer bits");
}

void add_optimizer_flags(Flags& flags, StepSettings& step) {
  flags.section("Optimizer");
  flags.choice("optimizer", step.optimizer,
               {{"auto", OptimizerKind::automatic}, {"adamw", OptimizerKind::adamw}, {"muon", OptimizerKind::muon}},
               "auto takes whichever should reach a loss sooner, and AdamW for a trained model");
  add_precision(flags, "optimizer-precision", step.precision.optimizer, {Precision::fp32, Precision::bf16},
                "Of weights, gradients and moments; auto is BF16 on a GPU, else FP32");
  flags.real("beta1", step.adam.beta1, {0, 0.999999}, "AdamW's decay of the first moment");
  flags.real("beta2", step.adam.beta2, {0, 0.999999}, "AdamW's decay of the second moment");
  flags.real("epsilon", step.adam.epsilon, {1e-30, 1}, "AdamW's epsilon");
  flags.real("muon-momentum", step.muon_momentum, {0, 0.999999}, "Muon's decay of its momentum");
  flags.real("qk-clip", step.score_limit, {0, 1e30},
             "Under Muon, the largest attention score, or 0 for any; 100 by default from random weights");
  flags.real("weight-decay", step.adam.weight_decay, {0, 100}, "Of matrices and embeddings");
  flags.real("clip", step.adam.clip, {0, 1e30}, "The largest gradient norm; 0 for no limit");
  flags.real(
      "balance-loss", step.balance_loss, {0, 100},
      "The weight of a mixture's auxiliary loss; 0.01 by default from random weights, if its routers have no bias");
  flags.real("balance-rate", step.balance_rate, {0, 1},
             "What a step moves a router's bias by, against the load; 0.001 by default from random weights");
}

void add_memory_flags(Flags& flags, StepSettings& step) {
  flags.section("Memory");
  add_precision(flags, "swiglu-precision", step.precision.saved, {Precision::fp8, Precision::bf16},
                "Of SwiGLU's inputs, as kept for the backward pass; auto is FP8 under delayed scaling, in a model "
                "wider than 512");
  add_precision(flags, "moment-precision", step.precision.moments, {Precision::fp8},
                "Of AdamW's moments; auto is as --optimizer-precision");
  flags.choice("weight-layouts", step.weight_layouts,
               {{"auto", WeightLayouts::automatic}, {"one", WeightLayouts::one}, {"two", WeightLayouts::two}},
               "FP8 copies of each weight; auto is two where they fit, and one for a mixture");
  flags.toggle("recompute", step.recompute, "Keep only each layer's input, and compute the rest again");
  flags.toggle("recompute-mlp", step.recompute_mlp, "Compute only the MLP's activations again");
  flags.integer("recompute-layers", step.recompute_layers, {0, kMostLayers},
                "Do either in the first so many layers alone");
}

}  // namespace

void add_device_flags(Flags& flags, DeviceChoice& device, PrecisionSettings& precision) {
  flags.section("Device");
  flags.choice("device", device,
               {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}},
               "auto takes the GPU where there is one");
  add_precision(flags, "precision", precision.compute, {Precision::fp8, Precision::bf16, Precision::fp32},
                "auto is FP8, or BF16 on a GPU without it; for inference on the CPU, FP32");
}

bool tunes_adamw(const Flags& flags) { return flags.given("beta1") || flags.given("beta2") || flags.given("epsilon"); }

void add_layout_flags(Flags& flags, LayoutSettings& layout) {
  flags.section("Several GPUs");
  flags
      .integer("gpus", layout.ranks, {1, kMostRanks},
               "Start so many ranks on this machine; mpirun and srun need no flag")
      .is_setting = false;
  flags
      .integer("tensor-parallel", layout.tensor, {1, kMostHeads},
               "Ranks that split each layer; such groups share out the work")
      .is_setting = false;
  flags
      .integer("hang-seconds", layout.hang_seconds, {1, INT32_MAX},
               "End the job if a rank makes no progress for so long")
      .is_setting = false;
}

void add_step_flags(Flags& flags, StepSettings& step) {
  flags.section("Step");
  flags.integer("batch", step.batch, kSizes,
                "Rows in a micro-batch; by default the preset's or 8, and fewer on little data");
  flags.integer("seq", step.sequence, kSizes,
                "Tokens in a row; by default the preset's or up to 1,024, and more for long examples");
  flags.integer("accumulate", step.accumulate, {1, StepSettings::kMostMicroBatches},
                "Micro-batches in a step, on each rank");
  flags.integer("global-batch", step.global_batch, kCounts,
                "Rows in a step on all ranks together, in place of --accumulate");
  flags.rivals("accumulate", "global-batch");
  flags.integer("seed", step.seed, kSeeds, "Of the weights, the data's order and the rounding");
  flags.toggle("deterministic", step.deterministic, "Repeat bit for bit on a GPU, at some cost in speed");
  add_device_flags(flags, step.device, step.precision);
  add_fp8_flags(flags, step.precision);
  add_precision(
      flags, "attention-precision", step.precision.attention, {Precision::fp8, Precision::bf16},
      "Of attention under FP8; auto is FP8 from random weights, under delayed scaling, at --seq 4096 or more");
  add_recipe_flags(flags, step.precision.recipe);
  add_optimizer_flags(flags, step);
  add_memory_flags(flags, step);
  add_layout_flags(flags, step.layout);
  flags
      .integer("expert-parallel", step.layout.experts, {1, kMostRanks},
               "Data-parallel ranks that share out a mixture's experts")
      .is_setting = false;
  flags
      .integer("zero", step.layout.zero, {0, 3},
               "Shard the optimizer (1), the gradients too (2), or the weights too (3)")
      .is_setting = false;
  flags.section("LoRA");
  flags.integer("lora-rank", step.lora_rank, {1, 4096}, "Freeze the model, and train adapters of this rank");
  flags.real("lora-alpha", step.lora_alpha, {1e-9, 1e9}, "An adapter counts alpha / rank times; by default twice");
  flags
      .texts("lora-targets", step.lora_targets,
             "The layers to adapt, named as in --bf16-layers; by default all in the blocks")
      .placeholder = "NAME";
}

TrainedModel::TrainedModel(Flags& flags) : flags_(flags) {
  flags.section("Options");
  flags.path("model", path_, "A model's folder or hub name, a run folder, a checkpoint or an adapter");
  add_device_flags(flags, device_, precision_);
  precision_.recipe.kind = RecipeKind::current;
  add_fp8_flags(flags, precision_);
}

void TrainedModel::give(const std::filesystem::path& path, DeviceChoice device, Precision precision) {
  flags_.give(path_, path);
  flags_.give(device_, device);
  flags_.give(precision_.compute, precision);
}

ModelFolder TrainedModel::open_folder() const {
  flags_.require("model");
  return world().made_by_leader_first([&] { return open_model(path_); });  // which may download
}

Numerics TrainedModel::numerics_for(Backend& backend, const ModelFolder& folder) {
  spare_sensitive_layers(backend, folder, false, precision_);
  return precision_.numerics();
}

std::unique_ptr<Backend> TrainedModel::open_device() {
  std::unique_ptr<Backend> backend = open_backend(device_, false, rank_on_machine());
  // The CPU only emulates FP8, which is slower there than FP32.
  if (!backend->info().gpu && precision_.compute == Precision::automatic && !tunes_fp8(flags_)) {
    precision_.compute = Precision::fp32;
    precision_.as_stored = true;
  }
  precision_.resolve(backend->info(), false);
  return backend;
}

}  // namespace octavo
