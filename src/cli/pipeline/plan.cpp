#include "cli/pipeline/plan.h"

#include <algorithm>

#include "cli/child_command.h"
#include "cli/commands.h"
#include "cli/toml_file.h"
#include "cli/train_flags.h"
#include "cli/work_folder.h"
#include "model/hub_model.h"
#include "model/presets.h"
#include "parallel/world.h"
#include "text/characters.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;

FlagValues values_of(const TomlTable& table) {
  FlagValues values;
  for (TomlEntry entry : table.entries) {
    std::ranges::replace(entry.key, '_', '-');
    if (!values.emplace(entry.key, entry.values).second) reject("{} is given twice; remove one", entry.key);
  }
  return values;
}

std::string take(FlagValues& values, const std::string& key) {
  const auto entry = values.extract(key);
  if (entry && entry.mapped().size() != 1) reject("{} takes one value", key);
  return entry ? entry.mapped().front() : "";
}

void check_name(const Plan& plan, const std::string& name) {
  if (name.empty()) reject("the stage has no name; give it one, such as name = \"tune\"");
  if (name.size() > 100 || name == "replaced" ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") != std::string::npos) {
    reject("a stage cannot be named '{}'; use letters, digits, - and _", name);
  }
  if (std::ranges::find(plan.stages, name, &Stage::name) != plan.stages.end())
    reject("an earlier stage is named {} too; rename one", name);
}

void check_input(const Plan& plan, const Stage& stage, const std::string& flag, const std::string& value) {
  const bool takes_model = names_models(flag);
  if (value.starts_with('@')) {
    const Stage* other = plan.referred_by(flag, value);
    if (other == nullptr)
      reject("{} is {}, and no earlier stage has that name; add the stage, or mend the name", flag, value);
    if (takes_model ? other->makes_model() : other->command == "pairs") return;
    reject("{} is {}, which makes no {}; name another stage", flag, value, takes_model ? "model" : "data");
  }
  std::error_code absent;
  const bool is_preset = flag == "model" && stage.command == "train" && find_preset(value) != nullptr;
  if (fs::exists(value, absent) || is_preset || (takes_model && names_hub_model(value))) return;
  reject("{} is {}, which does not exist; paths start at the current folder, and a stage is written @name", flag,
         value);
}

/// The stage that trains a model's tokenizer, or else the name of the model or file that has it.
std::variant<const Stage*, std::string> tokenizer_source(const Plan& plan, const Stage& stage) {
  for (const char* flag : {"tokenizer", "model", "teacher"}) {
    if (!stage.flags.contains(flag)) continue;
    const std::string& value = stage.flags.at(flag).front();
    if (const Stage* other = plan.referred_by(flag, value)) return tokenizer_source(plan, *other);
    const bool is_random =
        find_preset(value) != nullptr || (fs::is_regular_file(value) && !value.ends_with(".safetensors"));
    if (flag != std::string_view("model") || !is_random) return value;
  }
  return &stage;
}

void check_teacher(const Plan& plan, const Stage& stage) {
  const Stage teacher{.flags = {{"model", stage.flags.at("teacher")}}};
  const std::array sources{tokenizer_source(plan, stage), tokenizer_source(plan, teacher)};
  std::vector<Tokenizer> known;
  int64_t most_ids = INT64_MAX;
  for (const auto& source : sources) {
    if (sources[0] == sources[1]) return;
    if (const auto* name = std::get_if<std::string>(&source)) {
      known.push_back(load_tokenizer(*name));
    } else if (const FlagValues& flags = std::get<const Stage*>(source)->flags; flags.contains("vocab")) {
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

void check_flags(const Plan& plan, const Stage& stage) {
  for (const auto& [flag, values] : stage.flags) {
    if (is_one_of(flag, " out resume json config dry-run check help stop-at reset-guard "))
      reject("a stage cannot set {}; remove it", flag);
    if (values.empty()) reject("{} is an empty list; give it a value, or remove it", flag);
    if (!Stage::is_input(flag)) continue;
    for (const std::string& value : values) check_input(plan, stage, flag, value);
  }
  const FlagValues flags = plan.flags_of(stage);
  if (stage.command == "train") {
    TrainSettings settings;
    TrainFlags command(settings);
    command.flags().read(flags);
    command.finish();
    if (settings.objective.has_soft_targets()) check_teacher(plan, stage);
    if (world().size() > 1) settings.step.layout.shape();
  } else {
    if (world().size() > 1 && (flags.contains("gpus") || flags.contains("tensor-parallel")))
      reject("under mpirun or srun only training stages use several ranks; remove gpus and tensor-parallel here");
    std::vector<std::string> arguments = to_arguments(flags);
    arguments.emplace_back("--check");
    (stage.command == "pairs" ? pairs_command : stage.command == "export" ? export_command : eval_command)(arguments);
  }
  if (flags.contains("reward")) Reward::open({flags.at("reward").front()});
  if (stage.command == "pairs" && !flags.contains("reward")) reject("it needs a reward, such as reward = \"chrf\"");
  if (stage.command == "train" || stage.command == "export") return;
  if (flags.contains("source") != flags.contains("target") || !(flags.contains("data") || flags.contains("source"))) {
    reject("it needs data, or else source and target");
  }
}

Stage read_stage(const Plan& plan, const TomlTable& table) {
  Stage stage{.flags = values_of(table)};
  stage.name = take(stage.flags, "name");
  check_name(plan, stage.name);
  stage.command = stage.flags.contains("command") ? take(stage.flags, "command") : "train";
  if (!is_one_of(stage.command, " train pairs export eval "))
    reject("the command is '{}'; make it train, pairs, export or eval", stage.command);
  const auto earlier =
      std::find_if(plan.stages.rbegin(), plan.stages.rend(), [](const Stage& one) { return one.makes_model(); });
  if (earlier != plan.stages.rend()) stage.flags.try_emplace("model", std::vector{"@" + earlier->name});
  if (!stage.flags.contains("model"))
    reject("it has no model, and no earlier stage makes one; name one, such as model = \"small\"");
  return stage;
}

template <class Work>
void at_place(const std::string& place, const Work& work) {
  try {
    work();
  } catch (const InputError& error) {
    reject("{}: {}", place, error.what());
  }
}

}  // namespace

bool Stage::is_input(std::string_view flag) { return names_files(flag) || names_models(flag); }

Plan Plan::read(const fs::path& file, const FlagValues& overrides) {
  const std::vector<TomlTable> tables = read_toml_tables(file);
  Plan plan;
  FlagValues common = overrides;
  at_place(file, [&] {
    common.merge(values_of(tables.front()));
    plan.out = take(common, "out");
    for (const auto& [key, values] : common) {
      if (!is_one_of(key, " device precision "))
        reject("the top level takes out, device and precision, and not {}; move it into a [[stage]]", key);
    }
    if (plan.out.empty()) reject("it names no folder for the stages; add out = \"runs/NAME\", or pass --out");
  });
  for (const TomlTable& table : std::span(tables).subspan(1)) {  // by their names, so the stages come first
    const std::string place = fmt::format("{}, line {}", file.string(), table.line);
    at_place(place, [&] {
      const bool is_test = table.name == "test" && !plan.test;
      if (!is_test && table.name != "stage")
        reject("a pipeline has [[stage]] tables and one [test], and no [{}]", table.name);
      Stage stage = is_test ? Stage{"test", "eval", values_of(table)} : read_stage(plan, table);
      if (is_test && stage.flags.contains("model")) reject("[test] measures every stage's model; remove its own");
      stage.place = place;
      stage.flags.insert(common.begin(), common.end());
      check_flags(plan, stage);
      is_test ? plan.test.emplace(std::move(stage)) : plan.stages.emplace_back(std::move(stage));
    });
  }
  if (plan.stages.empty()) reject("{} has no stages; add a [[stage]] table for each", file.string());
  return plan;
}

fs::path Plan::output_of(const Stage& stage) const {
  return stage.command == "eval" ? fs::path() : out / (stage.makes_model() ? stage.name : stage.name + ".jsonl");
}

const Stage* Plan::referred_by(std::string_view flag, std::string_view value) const {
  if (!Stage::is_input(flag) || !value.starts_with('@')) return nullptr;
  const auto found = std::ranges::find(stages, value.substr(1), &Stage::name);
  return found == stages.end() ? nullptr : &*found;
}

FlagValues Plan::flags_of(const Stage& stage) const {
  FlagValues flags = stage.flags;
  for (auto& [flag, values] : flags) {
    for (std::string& value : values) {
      if (const Stage* other = referred_by(flag, value)) value = output_of(*other);
    }
  }
  if (stage.command != "eval") flags["out"] = {output_of(stage)};
  return flags;
}

}  // namespace octavo::cli
