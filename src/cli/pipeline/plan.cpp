#include "cli/pipeline/plan.h"

#include <algorithm>

#include "cli/pipeline/stage_checks.h"
#include "cli/toml_file.h"
#include "cli/work_folder.h"
#include "core/error.h"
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
      check_stage(plan, stage);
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
  flags.erase("depends");
  for (auto& [flag, values] : flags) {
    for (std::string& value : values) {
      if (const Stage* other = referred_by(flag, value)) value = output_of(*other);
    }
  }
  if (stage.command != "eval") flags["out"] = {output_of(stage)};
  return flags;
}

}  // namespace octavo::cli
