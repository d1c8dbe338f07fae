#include "data/files/hub_data.h"
#include "model/arch/linear_names.h"
#include "model/hf/export.h"
#include "model/hf/hub_model.h"
#include "options/train_flags.h"
#include "parallel/world.h"
#include "text/characters.h"
#include "train/initial_model.h"
#include "workflow/pipeline/plan.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

void check_input(const PipelinePlan& plan, const PipelineStage& stage, const std::string& flag,
                 const std::string& value) {
  const bool takes_model = names_models(flag);
  if (value.starts_with('@')) {
    const PipelineStage* other = plan.referred_by(flag, value);
    if (other == nullptr)
      reject("{} is {}, and no earlier stage has that name; add the stage, or mend the name", flag, value);
    if (flag == "depends" && other->command != "eval") return;
    if (takes_model ? other->makes_model() : other->command == "pairs") return;
    reject("{} is {}, which makes no {}; name another stage", flag, value, takes_model ? "model" : "data");
  }
  std::error_code absent;
  const bool is_preset = flag == "model" && stage.command == "train" && find_preset(value) != nullptr;
  if (fs::exists(value, absent) || is_preset) return;
  if (names_hub_data(value) && (flag == "data" || flag == "valid")) {
    pinned_hub_data(value);  // which shows that it is there
    return;
  }
  if (takes_model && names_hub_model(value)) {  // as a misspelt path may, so its small files show that it is there
    if (flag != "model" || !stage.flags.contains("tokenizer")) fetch_hub_tokenizer(value);
    return;
  }
  reject("{} is {}, which does not exist; paths start at the current folder, and a stage is written @name", flag,
         value);
}

/// The stage that trains a model's tokenizer, or else the name of the model or file that has it.
std::variant<const PipelineStage*, std::string> tokenizer_source(const PipelinePlan& plan, const PipelineStage& stage) {
  for (const char* flag : {"tokenizer", "model", "teacher"}) {
    if (!stage.flags.contains(flag)) continue;
    const std::string& value = stage.flags.at(flag).front();
    if (const PipelineStage* other = plan.referred_by(flag, value)) return tokenizer_source(plan, *other);
    if (flag != std::string_view("model") || !has_random_weights(value)) return value;
  }
  return &stage;
}

void check_teacher(const PipelinePlan& plan, const PipelineStage& stage) {
  const PipelineStage teacher{.flags = {{"model", stage.flags.at("teacher")}}};
  const std::array sources{tokenizer_source(plan, stage), tokenizer_source(plan, teacher)};
  std::vector<Tokenizer> known;
  int64_t most_ids = INT64_MAX;
  for (const auto& source : sources) {
    if (sources[0] == sources[1]) return;
    if (const auto* name = std::get_if<std::string>(&source)) {
      known.push_back(load_tokenizer(*name));
    } else if (const FlagValues& flags = std::get<const PipelineStage*>(source)->flags; flags.contains("vocab")) {
      most_ids = std::strtoll(flags.at("vocab").front().c_str(), nullptr, 10);
    }
  }
  if (known.size() == 2 ? known[0].first_difference(known[1]).has_value()
                        : !known.empty() && known[0].size() > most_ids) {
    reject(
        "its teacher has another vocabulary than its model; give both one tokenizer, or start the student from random "
        "weights");
  }
}

/// The shape that a stage's model has or inherits. Nothing for one that would have to be downloaded, or that the data
/// will choose.
std::optional<ModelConfig> config_of(const PipelinePlan& plan, const PipelineStage& stage) {
  if (!stage.flags.contains("model")) return std::nullopt;
  const std::string& model = stage.flags.at("model").front();
  if (const PipelineStage* other = plan.referred_by("model", model)) return config_of(plan, *other);
  if (const Preset* preset = find_preset(model)) return preset->config;
  if (has_random_weights(model)) return read_config(model);
  return names_hub_model(model) ? std::nullopt : std::optional(ModelFolder(model).config());
}

void check_training(const PipelinePlan& plan, const PipelineStage& stage) {
  TrainSettings settings;
  Flags flags(train_usage());
  TrainFlags command(flags, settings);
  flags.read(plan.flags_of(stage));
  command.finish();
  check_start(settings, stage.flags.contains("model") && !has_random_weights(stage.flags.at("model").front()));
  check_naming(settings.data.train, settings.data.rows, settings.data.mix);
  if (const std::optional<ModelConfig> config = config_of(plan, stage)) {
    const ParameterLayout layout(*config);
    check_patterns(layout, settings.step.precision.in_bf16.names, "--bf16-layers");
    check_patterns(layout, settings.step.lora_targets, "--lora-targets");
  }
  if (settings.objective.has_soft_targets()) check_teacher(plan, stage);
  if (world().size() > 1) settings.step.layout.shape();
}

/// So that no training runs for an export that will be refused.
void check_export(const PipelinePlan& plan, const PipelineStage& stage) {
  const std::optional<ModelConfig> config = config_of(plan, stage);
  if (!config || !stage.flags.contains("format")) return;
  const std::string& format = stage.flags.at("format").front();
  if (format == "bf16") return;
  check_export_format(*config, format == "fp8" ? ExportFormat::fp8 : ExportFormat::fp8_block,
                      stage.flags.at("model").front());
}

}  // namespace

void check_stage(const PipelinePlan& plan, const PipelineStage& stage, const FlagCheck& check_flags) {
  for (const auto& [flag, values] : stage.flags) {
    if (is_one_of(flag, " out resume json config dry-run check help stop-at reset-guard "))
      reject("a stage cannot set {}; remove it", flag);
    if (values.empty()) reject("{} is an empty list; give it a value, or remove it", flag);
    if (!PipelineStage::is_input(flag)) continue;
    for (const std::string& value : values) check_input(plan, stage, flag, value);
  }
  const FlagValues flags = plan.flags_of(stage);
  if (stage.command == "train") {
    check_training(plan, stage);
  } else {
    if (world().size() > 1 && (flags.contains("gpus") || flags.contains("tensor-parallel")))
      reject("under mpirun or srun only training stages use several ranks; remove gpus and tensor-parallel here");
    check_flags(stage.command, flags);
  }
  if (stage.command == "export") check_export(plan, stage);
  if (flags.contains("reward")) Reward::open({flags.at("reward").front()});
  if (stage.command == "pairs" && !flags.contains("reward")) reject("it needs a reward, such as reward = \"chrf\"");
  if (stage.command == "train" || stage.command == "export") return;
  const bool lacks_target = stage.command == "eval" && flags.contains("source") && !flags.contains("target");
  if (lacks_target || !(flags.contains("source") || (flags.contains("data") && !flags.contains("target")))) {
    reject("it needs data, or else source and target");
  }
}

}  // namespace octavo
