#include <nlohmann/json.hpp>

#include "cli/bench_output.h"
#include "cli/commands.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "core/log.h"
#include "model/arch/presets.h"
#include "options/shared_flags.h"
#include "train/benchmark.h"
#include "train/progress.h"

namespace octavo::cli {
namespace {

double gibibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

nlohmann::ordered_json to_json(const BenchmarkResult& result, const Flags& flags) {
  nlohmann::ordered_json json{
      {"step_ms", result.step_seconds * 1e3},
      {"tokens_per_second", result.tokens_per_second},
      {"tflops", result.flops / 1e12},
      {"mfu_of_bf16_peak", result.device.peak_flops > 0 ? result.flops / result.device.peak_flops : NAN},
      {"peak_gib", gibibytes(result.peak_bytes)},
      {"planned_gib", gibibytes(result.planned_bytes)},
      {"device", result.device.name},
      {"parameters", result.parameters},
      {"loss", result.loss}};
  if (result.max_expert_load) json["max_expert_load"] = *result.max_expert_load;
  add_settings_and_profile(json, flags, result.profile);
  return json;
}

}  // namespace

int bench_train_command(Arguments arguments) {
  BenchmarkSettings settings;
  settings.step.optimizer = OptimizerKind::adamw;  // as its peers have
  CommandLine flags("bench train", "Time the step that `train` runs, on random weights and tokens.",
                    "octavo bench train --shape llama-8b-quarter");
  flags.text("shape", settings.shape, "A config.json, a model, or a preset: " + preset_names()).placeholder = "NAME";
  std::string model;
  flags.text("model", model, "The same as --shape").is_setting = false;
  flags.integer("steps", settings.steps, kCounts, "Steps to time, after two that are not");
  flags.real("seconds", settings.seconds, {0, 1e6}, "Or else about how long to time").is_setting = false;
  flags.toggle("profile", settings.profile, "Also show the time of each kind of op, beside its ceiling").is_setting =
      false;
  flags.choice("routing", settings.skews_routing, {{"random", false}, {"skewed", true}},
               "Of a mixture; skewed routers give a few experts most of the tokens");
  add_step_flags(flags, settings.step);
  flags.rivals("steps", "seconds");
  flags.rivals("shape", "model");
  if (!flags.parse(arguments)) return 0;
  if (flags.given("model")) {
    settings.shape = model;
  } else {
    flags.require("shape");
  }

  if (const std::optional<int> status = launch_ranks(settings.step.layout, Stopping::at_once)) return *status;
  const BenchmarkResult result = benchmark_training(settings);
  if (flags.json()) {
    print_json(to_json(result, flags));
    return 0;
  }
  const StepSettings& step = settings.step;
  print(fmt::format("{} in {} on {}, {} × {} rows of {} tokens\n{:.2f} ms a step, {} tokens/s, {}, peak memory {}\n",
                    settings.shape, name_of(step.precision.compute), result.device.name, step.accumulate.value(),
                    step.batch.value(), step.sequence.value(), result.step_seconds * 1e3,
                    format_count(std::llround(result.tokens_per_second)), describe_speed(result.flops, result.device),
                    format_bytes(result.peak_bytes)));
  if (result.max_expert_load)
    print(fmt::format("The busiest expert had {:.1f} times the mean load.\n", *result.max_expert_load));
  if (settings.profile) print(profile_table(result.profile, "one step, op by op"));
  return 0;
}

}  // namespace octavo::cli
