#include <ranges>

#include "cli/commands.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "compare/report/page.h"
#include "compare/report/report.h"
#include "core/log.h"
#include "io/file.h"
#include "io/json.h"
#include "model/hf/folder_kind.h"
#include "parallel/world.h"
#include "text/characters.h"
#include "workflow/child_command.h"
#include "workflow/pilot/pilot.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kFailed = 3;

/// Another process looks, since one that has opened a GPU keeps memory that the runs may need.
DeviceInfo device_for(DeviceChoice choice) {
  if (choice == DeviceChoice::cpu) return {};
  const nlohmann::json gpu = parse_json(run_child("info", {}).output, "octavo info").at("devices").at(1);
  if (gpu.at("available") == false) return choice == DeviceChoice::cuda ? open_backend(choice)->info() : DeviceInfo();
  const nlohmann::json& fp8 = gpu.at("precisions").at("fp8");
  return {.gpu = true,
          .name = gpu.at("name"),
          .why_no_fp8 = fp8.value("reason", ""),
          .why_no_blocks = fp8.value("no_blocks", "")};
}

void check_training(const Flags& flags, const TrainSettings& settings, CompareOptions& options,
                    const DeviceInfo& device) {
  for (const char* name : {"stop-at", "reset-guard", "dry-run"}) {
    if (flags.given(name)) reject("`octavo compare` has no use for --{}; leave it out", name);
  }
  for (const char* name : {"patience", "final-model"}) {
    if (flags.typed(name))
      reject("a comparison's runs all take the same steps, and save the last; leave out --{}", name);
  }
  if (flags.given("precision") && settings.step.precision.compute != Precision::automatic)
    note("A comparison runs both BF16 and FP8, whatever --precision says.");
  if (!device.why_no_fp8.empty())
    reject("there is no FP8 to compare: {}; use another GPU, or --device cpu to emulate it", device.why_no_fp8);
  if (settings.step.seed > INT64_MAX - options.seeds)
    reject("--seed leaves no room for {}; lower it", format_count(options.seeds, "seed"));
  std::vector<std::string> recipes;
  for (const std::string& words : options.recipes) {
    for (const auto word : std::views::split(words, ',')) {
      const std::string recipe(word.begin(), word.end());
      if (!is_one_of(recipe, " delayed current block "))
        reject("--recipes has '{}', and takes delayed, current and block", recipe);
      if (std::ranges::count(recipes, recipe) == 0) recipes.push_back(recipe);
    }
  }
  if (recipes.empty()) recipes.emplace_back(name_of(settings.step.precision.recipe.kind));
  if (std::ranges::count(recipes, "block") > 0 && !device.why_no_blocks.empty())
    reject("the block recipe cannot be compared here: {}; leave it out", device.why_no_blocks);
  options.recipes = recipes;
  for (const std::string& other : options.baselines) {
    if (!WorkFolder::entries_in(other, comparison_folder()).empty()) continue;
    reject(
        "--baseline {} is no earlier comparison; to compare finished runs or models, give --candidate too and leave "
        "out --model",
        other);
  }
}

/// Tells the other ranks which runs the leader has made.
void share_runs(Comparison& comparison) {
  if (world().size() == 1) return;
  comparison.candidates.resize(world().largest(std::ssize(comparison.candidates)));
  const auto share = [](Side& side) {
    side.entries.resize(world().largest(std::ssize(side.entries)));
    for (Entry& entry : side.entries) {
      const std::string run = world().text_from(0, entry.model);
      if (!world().leads()) entry = entry_of_run(run);
    }
  };
  share(comparison.baseline);
  for (Side& side : comparison.candidates) share(side);
}

void measure_on_first_replica(Comparison& comparison, const StepSettings& step, const EvalSuiteSettings& suite) {
  const std::unique_ptr<Backend> backend = open_backend(step.device, false, rank_on_machine());
  const Mesh mesh = Mesh::connect(step.layout.shape(), *backend);
  if (mesh.data.ranks().leads()) comparison.measure(*backend, suite, mesh.replica());
  world().patiently([] {});
}

std::string to_text(const nlohmann::ordered_json& report, const fs::path& page) {
  std::string text;
  for (const auto& candidate : report["candidates"]) {
    text += fmt::format("{}: {}\n", candidate.value("name", ""), candidate.value("verdict", ""));
    for (const auto& criterion : candidate["criteria"]) {
      const std::string verdict = criterion["verdict"];
      text += fmt::format("  {:<14}{:<17}{}\n", verdict == "none" ? "" : verdict, criterion.value("name", ""),
                          criterion.value("finding", ""));
      if (criterion.contains("remedy")) text += fmt::format("{:33}Remedy: {}\n", "", criterion.value("remedy", ""));
    }
  }
  for (const auto& line : report["notes"]) text += line.get<std::string>() + "\n";
  return text + fmt::format("Verdict: {}. {}\nThe report is in {}.\n", report.value("verdict", ""),
                            report.value("summary", ""), page.string());
}

}  // namespace

int compare_command(Arguments arguments) {
  std::string line = "octavo compare";
  for (const std::string& word : arguments) line += " " + for_shell(word);
  TrainSettings settings;
  CommandLine flags(
      "compare [BASELINE CANDIDATE]",
      "Run a training in BF16 and in FP8, and say whether FP8 is safe. Or compare two finished runs or models.",
      "octavo compare --model small --data books/ --valid held-out/ --epochs 2 --out runs/pilot");
  TrainFlags command(flags, settings);
  CompareOptions options(flags);
  const std::vector<std::string> operands = take_operands(arguments, 2);
  if (!flags.parse(arguments)) return 0;
  if (const std::optional<int> status = launch_ranks(settings.step.layout, Stopping::gently)) return *status;
  if (!operands.empty()) options.baselines.push_back(operands.front());
  if (operands.size() > 1) options.candidates.push_back(operands.back());
  flags.require("out");
  require_own_folder(FolderKind::comparison, settings.out);
  if (flags.given("choices")) options.suite.choices = read_choices(options.choices, settings.data.rows.encoding);

  const bool trains = operands.empty() && options.candidates.empty();
  if (trains) {
    settings.resume = false;  // a comparison always goes on, and its folder has no run.toml
    command.finish();
    options.suite.data = settings.data;
  }
  Comparison comparison = trains ? Comparison() : take_finished(command, settings, options);
  std::optional<WorkFolder> folder;
  int64_t stop_signal = 0;
  lead_children(run_train, [&] {
    const DeviceInfo device = trains ? device_for(settings.step.device) : DeviceInfo();
    if (trains) check_training(flags, settings, options, device);
    folder.emplace(settings.out, comparison_folder());
    try {
      if (trains) comparison = run_pilot(*folder, flags, settings, options, device);
    } catch (const Stopped& stopped) {
      note("Stopped. Run the same command to go on.");
      stop_signal = stopped.signal;
    }
  });
  if (const int64_t signal = world().largest(stop_signal); signal != 0) return static_cast<int>(128 + signal);
  if (trains) {
    share_runs(comparison);
    options.suite.data.valid_split = settings_of_run(comparison.baseline.entries.front().model).data.valid_split;
  }
  comparison.limits = options.limits;
  measure_on_first_replica(comparison, settings.step, options.suite);
  if (!world().leads()) return 0;

  nlohmann::ordered_json report = report_of(comparison);
  report["command"] = line;
  const std::string text = json_line(report);
  const fs::path page = settings.out / "report.html";
  write_file_atomically(settings.out / "report.json", text);
  write_file_atomically(page, page_of(nlohmann::json::parse(text)));
  print(flags.json() ? text : to_text(report, page));
  return report["verdict"] == "fail" ? kFailed : 0;
}

}  // namespace octavo::cli
