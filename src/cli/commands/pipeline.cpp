#include "cli/commands.h"
#include "cli/output.h"
#include "core/log.h"
#include "model/hf/folder_kind.h"
#include "options/shared_flags.h"
#include "train/stop_signal.h"
#include "workflow/child_command.h"
#include "workflow/pipeline/runner.h"

namespace octavo::cli {
namespace {

using nlohmann::ordered_json;

std::optional<double> figure_in(const ordered_json& object, const char* key) {
  return object.contains(key) && object[key].is_number() ? std::optional(object[key].get<double>()) : std::nullopt;
}

std::string rate_in(const ordered_json& result, const char* key) {
  const std::optional<double> rate = figure_in(result, key);
  return rate ? format_count(std::llround(*rate)) : "";
}

std::string quality_of(const ordered_json& stage) {
  const ordered_json& result = stage.contains("test") ? stage["test"] : stage["result"];
  if (const std::optional<double> chrf = figure_in(result, "chrf")) {
    const ordered_json ends = result.value("chrf_interval", ordered_json::array());
    const std::string interval =
        ends.size() == 2 ? fmt::format(" ({:.1f} to {:.1f})", ends[0].get<double>(), ends[1].get<double>()) : "";
    return fmt::format("chrF {:.1f}{}, BLEU {:.1f}", *chrf, interval, result["bleu"].get<double>());
  }
  for (const auto& [key, name] :
       {std::pair{"valid_reward", "reward"},
        {"reward", "reward"},
        {"valid_loss", "validation loss"},
        {"loss", stage["command"] == "train" && !stage.contains("test") ? "objective" : "loss"}}) {
    if (const std::optional<double> value = figure_in(result, key)) return fmt::format("{} {:.4f}", name, *value);
  }
  return "";
}

std::string table_of(const ordered_json& stages) {
  size_t width = 5;
  for (const ordered_json& stage : stages) width = std::max(width, stage["name"].get<std::string>().size());
  const auto row = [&](const std::string& name, const std::string& quality, const std::string& size,
                       const std::string& speed, const std::string& writing, const std::string& time) {
    return fmt::format("{:<{}}  {:<40}{:>12}{:>18}{:>18}{:>10}\n", name, width, quality, size, speed, writing, time);
  };
  std::string table = row("stage", "quality", "size", "trained tokens/s", "written tokens/s", "time");
  for (const ordered_json& stage : stages) {
    table += row(stage["name"], quality_of(stage), stage.contains("bytes") ? format_bytes(stage["bytes"]) : "",
                 rate_in(stage["result"], "tokens_per_second"),
                 rate_in(stage.value("test", stage["result"]), "output_tokens_per_second"),
                 format_duration(stage["seconds"]));
  }
  return table;
}

/// Before the stages take them, since an error there names a line of the file.
void check_device_flags(FlagValues overrides) {
  Flags flags({"pipeline"});
  UnusedDevice checked(flags);
  overrides.erase("out");
  flags.read(overrides);
}

void check_stage_flags(const std::string& command, const FlagValues& flags) {
  std::vector<std::string> arguments = to_arguments(flags);
  arguments.emplace_back("--check");
  (command == "pairs" ? pairs_command : command == "export" ? export_command : eval_command)(arguments);
}

int run_stages(const PipelinePlan& plan, ordered_json& report, bool as_json) {
  StageRunner runner(plan);
  const StopSignal handlers;
  try {
    for (const PipelineStage& stage : plan.stages) {
      report["stages"].push_back(runner.run(stage));
      if (stage.makes_model()) report["model"] = plan.output_of(stage);
    }
  } catch (const Stopped& stopped) {
    note("Stopped. Run the same command to go on.");
    return 128 + stopped.signal;
  }
  std::string text = table_of(report["stages"]);
  if (report.contains("model")) {
    report["serve"] = "octavo serve --model " + for_shell(report["model"]);
    text += fmt::format("\nTo serve the result:\n  {}\n", report["serve"].get<std::string>());
  }
  as_json ? print_json(report) : print(text);
  return 0;
}

}  // namespace

int pipeline_command(Arguments arguments) {
  CommandLine flags("pipeline FILE.toml",
                    "Run named stages in order, each feeding the next, and resume them after a stop.",
                    "octavo pipeline examples/pipeline/toy.toml");
  std::map<std::string, std::string> given{{"out", ""}, {"device", ""}, {"precision", ""}};
  for (auto& [name, value] : given)
    flags.text(name, value, "In place of the file's").placeholder = name == "out" ? "DIR" : "WORD";
  bool dry_run = false;
  flags.toggle("dry-run", dry_run, "Only check the file");
  const std::vector<std::string> files = take_operands(arguments, 1);
  if (!flags.parse(arguments)) return 0;
  if (files.empty()) reject("`octavo pipeline` needs its file first, as in `octavo pipeline FILE.toml`");
  FlagValues overrides;
  for (const auto& [name, value] : given) {
    if (flags.given(name)) overrides[name] = {value};
  }
  check_device_flags(overrides);
  const PipelinePlan plan = PipelinePlan::read(files.front(), overrides, check_stage_flags);
  require_own_folder(FolderKind::pipeline, plan.out);
  ordered_json report{{"out", plan.out}, {"stages", ordered_json::array()}};
  if (dry_run) {
    for (const PipelineStage& stage : plan.stages)
      report["stages"].push_back({{"name", stage.name}, {"command", stage.command}});
    flags.json()
        ? print_json(report)
        : print(fmt::format("{} is sound, with {}.\n", files.front(), format_count(std::ssize(plan.stages), "stage")));
    return 0;
  }

  int status = 0;
  lead_children(run_train, [&] { status = run_stages(plan, report, flags.json()); });
  return status;
}

}  // namespace octavo::cli
