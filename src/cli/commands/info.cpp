#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/log.h"
#include "options/shared_flags.h"

namespace octavo::cli {
namespace {

using Json = nlohmann::ordered_json;

Json precision(const std::string& obstacle) {
  if (obstacle.empty()) return {{"supported", true}};
  return {{"supported", false}, {"reason", obstacle}};
}

Json describe(const DeviceInfo& device, const std::string& obstacle) {
  Json entry{{"device", device.gpu ? "cuda" : "cpu"}, {"name", device.name}, {"available", obstacle.empty()}};
  if (!obstacle.empty()) entry["reason"] = obstacle;
  if (device.memory > 0) entry["memory_gib"] = static_cast<double>(device.memory) / (1 << 30);
  if (device.compute_capability > 0) {
    entry["compute_capability"] = fmt::format("{}.{}", device.compute_capability / 10, device.compute_capability % 10);
  }
  entry["precisions"] = {{"fp8", precision(obstacle.empty() ? device.why_no_fp8 : obstacle)},
                         {"bf16", precision(obstacle)},
                         {"fp32", precision(obstacle)}};
  if (!device.why_no_blocks.empty()) entry["precisions"]["fp8"]["no_blocks"] = device.why_no_blocks;
  if (!device.gpu) entry["precisions"]["fp8"]["emulated"] = entry["precisions"]["bf16"]["emulated"] = true;
  return entry;
}

Json gather() {
  Json info{{"version", OCTAVO_VERSION}, {"libraries", library_versions()}};
  info["devices"].push_back(describe(open_backend(DeviceChoice::cpu)->info(), ""));
  const cuda::Survey survey = survey_gpus();
  if (survey.gpus.empty()) info["devices"].push_back(describe({.gpu = true, .name = "GPU"}, survey.why_none));
  for (const cuda::Gpu& gpu : survey.gpus) info["devices"].push_back(describe(gpu.info, gpu.why_unusable));
  return info;
}

std::string device_text(const Json& device) {
  std::string text = device["name"];
  if (device.contains("compute_capability")) text += ", compute capability " + device.value("compute_capability", "");
  if (device.contains("memory_gib")) text += fmt::format(", {:.1f} GiB", device.value("memory_gib", 0.0));
  if (device.contains("reason")) return text + "\n  not available: " + device.value("reason", "") + "\n";
  for (const auto& entry : device["precisions"].items()) {
    const Json& state = entry.value();
    text +=
        fmt::format("\n  {}: {}{}", entry.key(), state.contains("reason") ? "no; " + state.value("reason", "") : "yes",
                    state.contains("emulated") ? " (emulated)" : "");
  }
  return text + "\n";
}

}  // namespace

int info_command(Arguments arguments) {
  CommandLine flags("info", "Show the versions, the devices, and the precisions that each can run.", "octavo info");
  std::filesystem::path model;
  flags.path("model", model, "Describe this trained model too");
  UnusedDevice unused(flags);
  if (!flags.parse(arguments)) return 0;
  Json info = gather();
  if (!model.empty()) {
    const ModelConfig config = ModelFolder(model).config();
    info["model"] = {{"description", config.describe()}, {"parameters", ParameterLayout(config).count()}};
  }
  if (flags.json()) {
    print_json(info);
    return 0;
  }
  std::string text = "octavo " OCTAVO_VERSION;
  for (const auto& library : info["libraries"].items()) {
    text += fmt::format(", {} {}", library.key(), library.value().get<std::string>());
  }
  text += "\n";
  for (const Json& device : info["devices"]) text += device_text(device);
  if (info.contains("model")) {
    text += fmt::format("Model: {}; {}\n", info["model"].value("description", ""),
                        format_count(info["model"].value("parameters", int64_t{0}), "parameter"));
  }
  print(text);
  return 0;
}

}  // namespace octavo::cli
