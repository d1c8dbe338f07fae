#include <fmt/format.h>

#include <set>

#include "core/log.h"
#include "options/toml_file.h"
#include "parallel/world.h"
#include "text/characters.h"
#include "train/run_folder.h"
#include "workflow/pilot/pilot.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDataFlags =
    " data source target valid valid-source valid-target valid-split cache columns skip-bad-rows long-examples "
    "encoding chat-template from to both-directions keep-noisy translation-template device gpus tensor-parallel "
    "hang-seconds ";
constexpr std::string_view kServingFlags = " precision recipe margin bf16-first bf16-last bf16-layers all-fp8 ";
/// Beside FP8's own, two runs may differ in these and still differ only in their precision.
constexpr std::string_view kHarmlessFlags =
    " precision recipe device out cache keep save-every save-minutes valid-every guard deterministic recompute "
    "patience final-model recompute-mlp recompute-layers reward-timeout ";

bool is_run(const std::string& name) {
  std::error_code absent;
  return fs::exists(RunFolder::settings_in(name), absent);
}

Side side_of_runs(const std::vector<std::string>& folders) {
  Side side;
  std::set<int64_t> seeds;
  for (const std::string& folder : folders) {
    const Entry& entry = side.entries.emplace_back(entry_of_run(folder));
    if (entry.run.value().ending() != "finish" && !entry.has_diverged()) {
      reject("the run in {0} has not finished; finish it with `octavo train --out {0} --resume`, or name a checkpoint",
             folder);
    }
    if (!seeds.insert(settings_of_run(folder).step.seed).second) {
      reject(
          "{} has the same seed as an earlier run of its side, so the two show no spread; name one run for each seed",
          folder);
    }
  }
  const PrecisionSettings precision = settings_of_run(folders.front()).step.precision;
  side.name = precision.compute == Precision::fp8 ? name_of(precision.recipe.kind) : name_of(precision.compute);
  return side;
}

std::set<std::string> differences(const fs::path& first, const fs::path& second) {
  std::map<std::string, std::array<std::vector<std::string>, 2>> values;
  for (const TomlEntry& entry : read_toml(RunFolder::settings_in(first))) values[entry.key][0] = entry.values;
  for (const TomlEntry& entry : read_toml(RunFolder::settings_in(second))) values[entry.key][1] = entry.values;
  std::set<std::string> names;
  for (const auto& [key, both] : values) {
    if (both[0] != both[1] && !is_one_of(key, kHarmlessFlags) && !is_one_of(key, kFp8Flags)) names.insert("--" + key);
  }
  return names;
}

Comparison of_runs(const CompareOptions& options) {
  Comparison comparison{side_of_runs(options.baselines), {side_of_runs(options.candidates)}};
  std::set<std::string> names;
  for (size_t index = 0; index < options.baselines.size(); ++index) {
    if (comparison.baseline.entries[index].has_diverged())
      reject("the baseline {} has diverged; name one that finished", options.baselines[index]);
    if (const nlohmann::json moved = comparison.candidates.front().entries[index].run.value().last("flags");
        moved.is_string()) {
      comparison.notes.push_back(fmt::format("The guard moved {} to {}, so its results are of that.",
                                             options.candidates[index], moved.get<std::string>()));
    }
    names.merge(differences(options.baselines[index], options.candidates[index]));
  }
  if (!names.empty())
    comparison.notes.push_back(
        fmt::format("The runs differ in {}, so a gap may not come from their precision.", fmt::join(names, ", ")));
  return comparison;
}

Comparison of_models(const CompareOptions& options, const PrecisionSettings& precision) {
  if (options.baselines.size() > 1)
    reject("several baselines must all be run folders; to compare models, name one of each");
  for (const std::string& name : {options.baselines.front(), options.candidates.front()})
    world().leader_first([&] { open_model(name); });
  const std::string name(precision.compute == Precision::automatic ? "fp8" : name_of(precision.compute));
  return {{"bf16", {{.model = options.baselines.front(), .precision = {.compute = Precision::bf16}}}},
          {{name, {{.model = options.candidates.front(), .precision = precision}}}}};
}

}  // namespace

Comparison take_finished(TrainFlags& command, const TrainSettings& settings, CompareOptions& options) {
  const Flags& flags = command.flags();
  if (options.baselines.size() != options.candidates.size()) {
    reject("there are {} and {}; name as many of each, as in `octavo compare A B --out DIR`",
           format_count(std::ssize(options.baselines), "baseline"),
           format_count(std::ssize(options.candidates), "candidate"));
  }
  const bool are_runs =
      std::ranges::all_of(options.baselines, is_run) && std::ranges::all_of(options.candidates, is_run);
  const FlagValues shared = CompareOptions::shared_flags(flags);
  for (const auto& [name, values] : flags.given_values()) {
    const bool is_serving = is_one_of(name, kServingFlags);
    const bool is_for_training =
        is_one_of(name, " seeds recipes seed no-repeat ") || (shared.contains(name) && !is_one_of(name, kDataFlags));
    if (is_serving ? are_runs : is_for_training)
      reject("--{} is for training, and finished {} are compared as they are; leave it out", name,
             are_runs ? "runs" : "models");
  }
  command.data().finish();
  Comparison comparison = are_runs ? of_runs(options) : of_models(options, settings.step.precision);
  if (comparison.baseline.name == comparison.candidates.front().name) {
    comparison.baseline.name = "baseline";
    comparison.candidates.front().name = "candidate";
  }

  DataSettings& data = options.suite.data = settings.data;
  const bool has_data = !data.train.empty() || !data.valid.empty();
  if (data.valid.empty() && data.valid_split == 0) std::swap(data.train, data.valid);
  comparison.loss_is_logged = are_runs && !has_data;
  if (comparison.loss_is_logged) {
    data = settings_of_run(options.baselines.front()).data;
    for (size_t index = 0; index < options.baselines.size(); ++index) {
      const DataSettings other = settings_of_run(options.candidates[index]).data;
      const bool is_same = other.valid.paths == data.valid.paths && other.valid.source == data.valid.source &&
                           other.valid_split == data.valid_split;
      if (!is_same)
        reject("{} and {} were validated on different data; name some for both with --valid", options.baselines.front(),
               options.candidates[index]);
    }
  } else if (!has_data && options.suite.choices.empty()) {
    reject("two models are compared on data; name some with --data, --source and --target, or --choices");
  }
  return comparison;
}

}  // namespace octavo
