#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/log.h"
#include "model/arch/presets.h"
#include "options/shared_flags.h"
#include "text/characters.h"
#include "train/plan/forecast.h"
#include "workflow/child_command.h"

namespace octavo::cli {
namespace {

constexpr std::string_view kClusterFlags = " gpus-per-node gpu-memory gpu-tflops gpu-bandwidth link network ";

void add_cluster_flags(Flags& flags, Cluster& cluster) {
  flags.section("Cluster; by default H100s, with NVLink and 400 Gb/s of network each");
  flags.integer("gpus-per-node", cluster.gpus_per_node, {1, kMostRanks}, "GPUs in one machine");
  flags.real("gpu-memory", cluster.gpu.gibibytes, {1e-3, 1e6}, "A GPU's memory, in GiB");
  flags.real("gpu-tflops", cluster.gpu.teraflops, {1e-3, 1e6}, "Its dense BF16 peak, in TFLOP/s");
  flags.real("gpu-bandwidth", cluster.gpu.terabytes, {1e-3, 1e6}, "Its memory's speed, in TB/s");
  flags.real("link", cluster.link, {1e-3, 1e6}, "What it can send to its machine's other GPUs, in GB/s");
  flags.real("network", cluster.network, {1e-3, 1e6}, "What it can send to other machines, in GB/s");
}

std::string command_for(const Forecast& layout, const Flags& flags, const Cluster& cluster) {
  const bool is_local = cluster.gpus <= cluster.gpus_per_node;
  std::string line = is_local ? "octavo train" : fmt::format("mpirun -n {} octavo train", cluster.gpus);
  const StepSettings& step = layout.step;
  if (is_local && cluster.gpus > 1) line += fmt::format(" --gpus {}", cluster.gpus);
  if (layout.shape.tensor > 1) line += fmt::format(" --tensor-parallel {}", layout.shape.tensor);
  if (layout.shape.experts > 1) line += fmt::format(" --expert-parallel {}", layout.shape.experts);
  if (layout.shape.shards(Zero::optimizer)) line += fmt::format(" --zero {}", static_cast<int>(layout.shape.zero));
  line += fmt::format(" --seq {} --batch {} --global-batch {}", step.sequence.value(), step.batch.value(),
                      step.global_batch.value());
  line += step.recompute ? " --recompute" : step.recompute_mlp ? " --recompute-mlp" : "";
  for (const auto& [name, values] : flags.given_values()) {
    if (is_one_of(name, kClusterFlags) ||
        is_one_of(name,
                  " gpus tensor-parallel expert-parallel zero seq batch accumulate global-batch recompute "
                  "recompute-mlp json config "))
      continue;
    const bool is_toggle = name == "deterministic";
    line += " --" + name;
    for (const std::string& value : values) line += (is_toggle ? "=" : " ") + for_shell(value);
  }
  return line;
}

nlohmann::ordered_json to_json(const Forecast& layout, const std::string& command) {
  nlohmann::ordered_json memory;
  for (const auto& [kind, bytes] : layout.memory) {
    std::string key(kind);
    std::ranges::replace(key, ' ', '_');
    memory[key] = bytes;
  }
  memory["total"] = layout.total_memory;
  const StepSettings& step = layout.step;
  return {{"data_parallel", layout.shape.data},
          {"tensor_parallel", layout.shape.tensor},
          {"expert_parallel", layout.shape.experts},
          {"zero", static_cast<int>(layout.shape.zero)},
          {"seq", step.sequence.value()},
          {"batch", step.batch.value()},
          {"accumulate", step.accumulate.value()},
          {"global_batch", step.global_batch.value()},
          {"recompute", step.recompute       ? "layers"
                        : step.recompute_mlp ? "mlp"
                                             : "none"},
          {"memory_bytes", memory},
          {"bytes_sent", std::llround(layout.bytes_sent)},
          {"predicted_step_ms", layout.step_seconds * 1e3},
          {"predicted_waiting_ms", layout.waiting_seconds * 1e3},
          {"predicted_tokens_per_second", layout.tokens_per_second()},
          {"command", command}};
}

std::string to_text(const Forecast& layout, const std::string& command) {
  std::string text = layout.shape.describe();
  if (std::isfinite(layout.step_seconds)) {
    text += fmt::format(": predicted {} tokens/s; {:.1f} ms a step, {:.0f}% of it waiting for other GPUs",
                        format_count(std::llround(layout.tokens_per_second())), layout.step_seconds * 1e3,
                        100 * layout.waiting_seconds / layout.step_seconds);
  }
  text += fmt::format("\n  memory   {}:", format_bytes(layout.total_memory));
  for (const auto& [kind, bytes] : layout.memory) text += fmt::format(" {} {},", kind, format_bytes(bytes));
  text.pop_back();
  return text + fmt::format("\n  traffic  {} sent in a step\n  {}\n\n", format_bytes(std::llround(layout.bytes_sent)),
                            command);
}

}  // namespace

int plan_command(Arguments arguments) {
  PlanRequest request;
  CommandLine flags("plan",
                    "List the layouts that fit a model on a cluster, with their memory, traffic and predicted speed.",
                    "octavo plan --model llama-8b --gpus 8");
  flags.text("model", request.model, "A model or its hub name, a config.json, or a preset: " + preset_names())
      .placeholder = "M";
  add_cluster_flags(flags, request.cluster);
  add_step_flags(flags, request.step);
  flags.explain("gpus", "The GPUs to plan for, on all machines together");
  if (!flags.parse(arguments)) return 0;
  flags.require("model");
  request.step.tunes_adamw = tunes_adamw(flags);
  const LayoutSettings asked = std::exchange(request.step.layout, {});
  request.cluster.gpus = asked.ranks.value_or(1);
  if (flags.given("tensor-parallel")) request.tensor = asked.tensor;
  if (flags.given("expert-parallel")) request.experts = asked.experts;
  if (flags.given("zero")) request.zero = asked.zero;

  const auto [config, layouts] = forecast_layouts(request);
  const int64_t parameters = ParameterLayout(config).count();
  nlohmann::ordered_json result{{"parameters", parameters}, {"gpus", request.cluster.gpus}};
  std::string text = fmt::format("{}; {}, on {}. Memory and traffic are each GPU's.\n\n", config.describe(),
                                 format_count(parameters, "parameter"), format_count(request.cluster.gpus, "GPU"));
  for (const Forecast& layout : layouts) {
    const std::string command = command_for(layout, flags, request.cluster);
    result["layouts"].push_back(to_json(layout, command));
    text += to_text(layout, command);
  }
  text += "Add --data and --out to a command. Speeds are predictions: none on more than one GPU has been measured.\n";
  flags.json() ? print_json(result) : print(text);
  return 0;
}

}  // namespace octavo::cli
