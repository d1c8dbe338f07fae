#include "workflow/pipeline/plan.h"

#include <algorithm>

#include "core/error.h"
#include "options/toml_file.h"
#include "text/characters.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

FlagValues values_of(const TomlTable& table) {
  FlagValues values;
  for (const TomlEntry& entry : table.entries) {
    const std::string key = flag_name(entry.key);
    if (!values.emplace(key, entry.values).second) reject("{} is given twice; remove one", key);
  }
  return values;
}

std::string take(FlagValues& values, const std::string& key) {
  const auto entry = values.extract(key);
  if (entry && entry.mapped().size() != 1) reject("{} takes one value", key);
  return entry ? entry.mapped().front() : "";
}

void check_name(const PipelinePlan& plan, const std::string& name) {
  if (name.empty()) reject("the stage has no name; give it one, such as name = \"tune\"");
  if (name.size() > 100 || name == "replaced" ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") != std::string::npos) {
    reject("a stage cannot be named '{}'; use letters, digits, - and _", name);
  }
  if (std::ranges::find(plan.stages, name, &PipelineStage::name) != plan.stages.end())
    reject("an earlier stage is named {} too; rename one", name);
}

PipelineStage read_stage(const PipelinePlan& plan, const TomlTable& table) {
  PipelineStage stage{.flags = values_of(table)};
  stage.name = take(stage.flags, "name");
  check_name(plan, stage.name);
  stage.command = stage.flags.contains("command") ? take(stage.flags, "command") : "train";
  if (!is_one_of(stage.command, " train pairs export eval "))
    reject("the command is '{}'; make it train, pairs, export or eval", stage.command);
  const auto earlier = std::find_if(plan.stages.rbegin(), plan.stages.rend(),
                                    [](const PipelineStage& one) { return one.makes_model(); });
  if (earlier != plan.stages.rend()) stage.flags.try_emplace("model", std::vector{"@" + earlier->name});
  if (!stage.flags.contains("model") && stage.command != "train")
    reject("it has no model, and no earlier stage makes one; name one with model = \"PATH\"");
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

bool PipelineStage::is_input(std::string_view flag) { return names_files(flag) || names_models(flag); }

PipelinePlan PipelinePlan::read(const fs::path& file, const FlagValues& overrides, const FlagCheck& check_flags) {
  const std::vector<TomlTable> tables = read_toml_tables(file);
  PipelinePlan plan;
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
      PipelineStage stage = is_test ? PipelineStage{"test", "eval", values_of(table)} : read_stage(plan, table);
      if (is_test && stage.flags.contains("model")) reject("[test] measures every stage's model; remove its own");
      stage.place = place;
      stage.flags.insert(common.begin(), common.end());
      check_stage(plan, stage, check_flags);
      is_test ? plan.test.emplace(std::move(stage)) : plan.stages.emplace_back(std::move(stage));
    });
  }
  if (plan.stages.empty()) reject("{} has no stages; add a [[stage]] table for each", file.string());
  return plan;
}

fs::path PipelinePlan::output_of(const PipelineStage& stage) const {
  return stage.command == "eval" ? fs::path() : out / (stage.makes_model() ? stage.name : stage.name + ".jsonl");
}

const PipelineStage* PipelinePlan::referred_by(std::string_view flag, std::string_view value) const {
  if (!PipelineStage::is_input(flag) || !value.starts_with('@')) return nullptr;
  const auto found = std::ranges::find(stages, value.substr(1), &PipelineStage::name);
  return found == stages.end() ? nullptr : &*found;
}

FlagValues PipelinePlan::flags_of(const PipelineStage& stage) const {
  FlagValues flags = stage.flags;
  flags.erase("depends");
  for (auto& [flag, values] : flags) {
    for (std::string& value : values) {
      if (const PipelineStage* other = referred_by(flag, value)) value = output_of(*other);
    }
  }
  if (stage.command != "eval") flags["out"] = {output_of(stage)};
  return flags;
}

}  // namespace octavo
