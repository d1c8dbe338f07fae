#include "train/train.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/dry_run.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "core/log.h"
#include "options/train_flags.h"

namespace octavo::cli {
namespace {

nlohmann::ordered_json to_json(const TrainSummary& summary, const TrainSettings& settings) {
  const RunState& state = summary.state;
  nlohmann::ordered_json result{{"finished", !summary.stopped},
                                {"out", settings.out},
                                {"model", summary.result},
                                {"steps", state.step},
                                {"skipped_steps", state.skipped_steps},
                                {"loss", state.loss.value_or(NAN)},
                                {"tokens_per_second", static_cast<double>(summary.tokens) / summary.step_seconds},
                                {"device", summary.device},
                                {"precision", name_of(summary.precision)},
                                {"peak_gib", static_cast<double>(summary.peak_bytes) / 0x1p30}};
  if (!summary.guard_flags.empty()) result["guard"] = summary.guard_flags;
  if (!state.lora.empty()) result["adapter"] = summary.stopped ? summary.result : settings.out / "adapter";
  if (summary.validation) {
    for (const auto& [name, value] : summary.validation->as_validation()) result[name] = value;
  }
  if (!state.best.empty())
    result["best"] = {{"step", state.best.front().step}, {"valid_loss", state.best.front().loss}};
  if (state.initial_loss) result["initial_valid_loss"] = *state.initial_loss;
  if (!summary.stopped) result["saved_steps"] = summary.saved_steps;
  result["optimizer"] = state.uses_muon ? "muon" : "adamw";
  return result;
}

std::string to_text(const TrainSummary& summary) {
  const RunState& state = summary.state;
  if (summary.stopped) {
    return fmt::format("Stopped at step {} of {}, and saved {}. Run the same command with --resume to go on.\n",
                       state.step, state.planned_steps, summary.result.string());
  }
  std::string text = "Trained " + format_count(state.step, "step");
  if (state.skipped_steps > 0) text += fmt::format(", of which {} were skipped as not finite", state.skipped_steps);
  if (!summary.guard_flags.empty()) text += "; the guard moved the run to " + summary.guard_flags;
  text += fmt::format(". Loss {:.4f}", state.loss.value_or(NAN));
  if (summary.validation) text += fmt::format(", validation loss {:.4f}", summary.validation->loss);
  if (summary.saved_steps != std::vector{state.step}) {
    text += fmt::format(" ({} {}, which is saved)", summary.saved_steps.size() > 1 ? "the mean of steps" : "at step",
                        fmt::join(summary.saved_steps, ", "));
  } else if (!state.best.empty() && state.best.front().step != state.step) {
    text +=
        fmt::format(" (the best was {:.4f}, in checkpoints/step-{})", state.best.front().loss, state.best.front().step);
  }
  return text + fmt::format(". The model is in {}.\n", summary.result.string());
}

std::string plan_text(TrainSettings& settings, bool as_json) {
  const auto [job, memory] = plan_training(settings);
  const DryRun shown{job.tokenizer, job.data, job.valid ? &*job.valid : nullptr, job.shape, memory};
  if (!as_json) return shown.to_text();
  nlohmann::ordered_json result = shown.to_json();
  result["seq"] = job.state.sequence;
  result["batch"] = settings.step.batch.value();
  result["steps"] = job.rates.steps;
  result["lr"] = job.rates.peak;
  result["warmup"] = job.rates.warmup;
  result["weight_decay"] = settings.step.adam.weight_decay;
  result["model"] = settings.model;
  result["vocab"] = job.config.vocabulary;
  result["tied_embeddings"] = job.config.tied_embeddings;
  result["optimizer"] = job.state.uses_muon ? "muon" : "adamw";
  result["schedule"] = name_of(job.rates.kind);
  result["dropout"] = settings.objective.dropout;
  result["label_smoothing"] = settings.objective.label_smoothing;
  return json_line(result);
}

}  // namespace

ChildResult run_train(Arguments arguments) {
  TrainSettings settings;
  CommandLine flags(train_usage());
  TrainFlags command(flags, settings);
  if (!flags.parse(arguments)) return {};
  if (const std::optional<int> status = launch_ranks(settings.step.layout, Stopping::gently)) return {*status};
  command.finish();
  if (command.dry_run()) return {0, plan_text(settings, flags.json())};

  const TrainSummary summary = train(settings, [&] { return command.run_toml(); }, {});
  return {summary.stop_signal == 0 ? 0 : 128 + summary.stop_signal,
          flags.json() ? json_line(to_json(summary, settings)) : to_text(summary)};
}

int train_command(Arguments arguments) {
  const ChildResult result = run_train(arguments);
  print(result.output);
  return result.status;
}

}  // namespace octavo::cli
